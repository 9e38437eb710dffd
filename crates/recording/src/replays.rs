//! How far the replays of graphs have come, by the marks inside them.

evidence! {
    /// The last mark that a graph's replays have passed.
    #[non_exhaustive]
    pub struct ReplayPosition {
        /// The `object` of the calls that queue them.
        pub executable: u64,
        /// The kernels from there to the next mark, counted from 0 in the graph's order.
        /// If `end` is the lower, they go round: a replay is past its last mark, or before its first.
        pub start: usize,
        pub end: usize,
        /// In the whole graph.
        pub kernels: usize,
        /// When it was first seen there.
        pub since_ns: u64,
    }
}
