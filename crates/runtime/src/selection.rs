//! Which devices to open.

use std::{fmt, str::FromStr};

use crate::{Error, Result};

/// The devices of a runtime. It parses from `auto`, `cpu`, `cuda`, `cuda:N` or a list with commas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Devices {
    /// Every GPU, or the CPU device if there is none.
    #[default]
    Auto,
    /// The CPU device.
    Cpu,
    /// Every GPU. It is an error if there is none.
    AllCuda,
    /// The GPU with this CUDA number.
    Cuda(u32),
    /// All of these, in order. A device that is named twice gets two workers.
    List(Vec<Devices>),
}

impl FromStr for Devices {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains(',') {
            let list: Result<_> = text.split(',').map(str::parse).collect();
            return list.map(Self::List);
        }
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::AllCuda),
            other => {
                let ordinal = other.strip_prefix("cuda:").and_then(|n| n.parse().ok());
                ordinal.map(Self::Cuda).ok_or_else(|| {
                    Error::invalid(format!(
                        "{text:?} is not a device: use auto, cpu, cuda or cuda:N"
                    ))
                })
            }
        }
    }
}

impl fmt::Display for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::AllCuda => f.write_str("cuda"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::List(list) => {
                let names: Vec<_> = list.iter().map(Self::to_string).collect();
                f.write_str(&names.join(","))
            }
        }
    }
}
