//! What the machine did meanwhile. A GPU is named by its UUID, in hexadecimal.

evidence! {
    pub struct Machine {
        /// Oldest first. Old readings are thinned out, except round stalls.
        pub loads: Vec<Load>,
        pub xids: Vec<Xid>,
        pub censuses: Vec<Census>,
        pub canary: Vec<Beat>,
        /// When the supervisor itself, or the program, was stopped.
        pub stops: Vec<(u64, u64)>,
    }

    pub struct Load {
        pub gpu: String,
        pub at_ns: u64,
        pub busy_percent: Option<u32>,
        pub clock_mhz: Option<u32>,
        pub max_clock_mhz: Option<u32>,
        pub temperature: Option<u32>,
        /// Why clocks are held down, other than by a power cap: `heat` or `a hardware slowdown`.
        pub slowdown: Option<String>,
        pub memory_used: Option<u64>,
    }

    pub struct Xid {
        pub gpu: Option<String>,
        pub at_ns: u64,
        pub code: u64,
        pub text: String,
        pub hardware: bool,
    }

    /// The processes on a GPU.
    pub struct Census {
        pub gpu: String,
        pub at_ns: u64,
        pub processes: Vec<GpuProcess>,
        /// False in a container, where the ids are the host's.
        pub pids_are_ours: bool,
        /// The canary and the recorded processes.
        pub own_pids: Vec<u32>,
    }

    pub struct GpuProcess {
        pub pid: u32,
        pub name: Option<String>,
        pub memory_bytes: Option<u64>,
        pub graphics: bool,
    }

    /// A stretch of the canary's beat, on a GPU or, without one, on the CPU.
    pub struct Beat {
        pub gpu: Option<String>,
        pub from_ns: u64,
        pub to_ns: u64,
        pub pulse: Pulse,
        /// How long a beat took.
        pub typical_ns: u64,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pulse {
    /// The canary was running. The other two may lie inside such a stretch.
    #[default]
    Watching,
    /// It had to take turns with another process's work.
    Slowed,
    Stopped,
}
