use crate::Kind;

/// Where a value is found among a call's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    None,
    Arg(u8),
    /// A 32-bit argument, whose upper half is undefined.
    Int(u8),
    /// Written by the driver through this argument.
    Out(u8),
    /// The word at this offset in the structure that an argument points to.
    Field(u8, u8),
    /// The product of this many words, from this offset in the structure of argument 0.
    Extent(u8, u8),
    /// A pitch written through one argument, times the rows in another.
    Pitched(u8, u8),
    /// The call takes no stream, but uses the default one.
    DefaultStream,
}

/// One ABI of one driver function.
#[derive(Clone, Copy, Debug)]
pub struct Api {
    /// As the driver exports it, with `_v2` and `_ptsz`.
    pub symbol: &'static str,
    /// The version at which `cuGetProcAddress` gives this ABI.
    pub since: u32,
    pub kind: Kind,
    /// Whether stream 0 means the calling thread's own stream.
    pub per_thread: bool,
    pub stream: Operand,
    pub object: Operand,
    pub source: Operand,
    pub size: Operand,
}

impl Api {
    pub(crate) const BLANK: Api = Api {
        symbol: "",
        since: 0,
        kind: Kind::Setup,
        per_thread: false,
        stream: Operand::None,
        object: Operand::None,
        source: Operand::None,
        size: Operand::None,
    };

    /// The name without its ABI suffixes.
    pub fn name(&self) -> &'static str {
        self.symbol.split('_').next().unwrap_or(self.symbol)
    }
}
