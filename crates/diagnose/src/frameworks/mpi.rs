//! Open MPI, MPICH, mpi4py and the transports below them.

use super::Pattern::*;
use super::Role::*;
use super::Table;

pub const TABLE: Table = &[
    (
        Mpi,
        &[
            Library("libmpi"),
            Library("libmpich"),
            Library("libmpi_cray"),
        ],
    ),
    (
        ListensForRanks,
        &[
            Library("libopen-pal"),
            Library("libopen-rte"),
            Library("libpmix"),
            Library("libucs"),
            Library("libfabric"),
        ],
    ),
];
