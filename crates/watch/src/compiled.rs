//! Finds the model's lines behind a kernel that `torch.compile` made, in Inductor's cache on disk.
//!
//! A launch's stack has a line of a generated file, whose comments name the graph's nodes in each
//! kernel. The cache's entry for that file holds the graph as text, with the model's line above
//! each node. The entry is a pickle, but it is only searched.

use cuwhy_recording::{Call, Frame, ModelLine, Process};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// An entry names its generated file within this many bytes.
const ENTRY_HEAD_BYTES: u64 = 1024;
/// The graph comes before an entry's binaries.
const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_LINES_PER_KERNEL: usize = 32;

/// For the launches that may have faulted or overrun. Their sites must have been named.
pub fn add_model_lines(process: &mut Process) {
    let unfinished = process
        .fault
        .iter()
        .flat_map(|fault| fault.pending.all_work());
    let overruns = process.guarding.iter().flat_map(|all| &all.overruns);
    let launches = (unfinished.map(|work| &work.call))
        .chain(overruns.filter_map(|overrun| overrun.seen_after.as_ref()));
    let mut programs = FxHashMap::default();
    let of_launch = |launch: &Call| {
        let stack = process.symbols.stack(launch.site);
        let frame = stack.into_iter().find(|frame| is_generated(frame))?;
        let file = frame.file.as_deref()?;
        let program = (programs.entry(file))
            .or_insert_with(|| Compiled::open(&Path::new(&process.directory).join(file)));
        Some((launch.site, program.as_ref()?.lines_at(frame.line?)?))
    };
    process.model_lines = launches.filter_map(of_launch).collect();
}

/// Inductor keeps `cabXYZ.py` in the folder `ab`.
fn is_generated(frame: &Frame) -> bool {
    let mut parts = frame.file.as_deref().unwrap_or("").rsplit('/');
    let hash = parts.next().and_then(|name| name.strip_prefix('c'));
    (hash.zip(parts.next())).is_some_and(|(hash, folder)| hash.get(..2) == Some(folder))
}

fn read(path: &Path, bytes: u64) -> Option<String> {
    let mut text = Vec::new();
    let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    file.take(bytes).read_to_end(&mut text).ok()?;
    Some(String::from_utf8_lossy(&text).into_owned())
}

fn children(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

struct Node {
    name: String,
    operator: String,
    /// The file and the line.
    place: Option<(String, u32)>,
}

/// One generated file, and the graph that it was made from.
struct Compiled {
    code: Vec<String>,
    nodes: Vec<Node>,
    /// Indices into `nodes`. A graph and its subgraphs may use one name, which then has none.
    by_name: FxHashMap<String, Option<usize>>,
    /// For each kernel, indices into `code`: its definition and its first launch.
    kernels: FxHashMap<String, (usize, Option<usize>)>,
}

impl Compiled {
    fn open(file: &Path) -> Option<Compiled> {
        let (key, cache) = (file.file_stem()?.to_str()?, file.ancestors().nth(2)?);
        let entries = children(cache.join("fxgraph"))
            .flat_map(children)
            .flat_map(children);
        let is_its =
            |entry: &PathBuf| read(entry, ENTRY_HEAD_BYTES).is_some_and(|head| head.contains(key));
        let entry = (entries.filter(is_its))
            .max_by_key(|entry| entry.metadata().and_then(|about| about.modified()).ok())?;
        let entry = read(&entry, MAX_FILE_BYTES)?;
        let (_, rest) = entry.split_once("inductor_post_grad_graph_str")?;
        let (_, rest) = rest.split_once("def forward(")?;
        // The pickle's next opcode is no UTF-8.
        let graph = rest.split(char::REPLACEMENT_CHARACTER).next()?;
        Some(Compiled::new(&read(file, MAX_FILE_BYTES)?, nodes_of(graph)))
    }

    fn new(code: &str, nodes: Vec<Node>) -> Compiled {
        let code = Vec::from_iter(code.lines().map(|line| line.trim().to_string()));
        let (mut by_name, mut kernels) = (FxHashMap::default(), FxHashMap::default());
        for (index, node) in nodes.iter().enumerate() {
            (by_name.entry(node.name.clone()))
                .and_modify(|known| *known = None)
                .or_insert(Some(index));
        }
        for (index, line) in code.iter().enumerate() {
            if let Some((kernel, _)) = line.split_once(" = async_compile.") {
                kernels.insert(kernel.to_string(), (index, None));
            } else if let Some((kernel, _)) = line.split_once(".run(")
                && let Some((_, first_launch)) = kernels.get_mut(kernel)
            {
                first_launch.get_or_insert(index);
            }
        }
        Compiled {
            code,
            nodes,
            by_name,
            kernels,
        }
    }

    fn lines_at(&self, line: u32) -> Option<Vec<ModelLine>> {
        let index = line.checked_sub(1)? as usize;
        let call = self.code.get(index)?;
        let (nodes, is_shared) = match call.split_once(".run(") {
            Some((kernel, _)) => {
                let &(definition, first_launch) = self.kernels.get(kernel)?;
                (self.fused_into(definition), first_launch != Some(index))
            }
            None => (self.called_by(call)?, false),
        };
        let mut lines = Vec::<ModelLine>::new();
        for node in nodes {
            let Some((file, number)) = &node.place else {
                continue;
            };
            let known = lines
                .iter()
                .position(|line| (&line.file, line.line) == (file, *number));
            let index = known.unwrap_or_else(|| {
                let mut line = ModelLine::default();
                (line.file, line.line, line.is_shared) = (file.clone(), *number, is_shared);
                lines.push(line);
                lines.len() - 1
            });
            if !lines[index].operators.contains(&node.operator) {
                lines[index].operators.push(node.operator.clone());
            }
        }
        lines.truncate(MAX_LINES_PER_KERNEL);
        Some(lines)
    }

    /// The comment above a kernel lists the nodes of its first use.
    fn fused_into(&self, definition: usize) -> Vec<&Node> {
        let comment = self.code[..definition]
            .iter()
            .rev()
            .map_while(|line| line.strip_prefix('#'));
        let calls = comment.filter(|line| line.contains("call_function["));
        let mut nodes = Vec::from_iter(calls.filter_map(|line| {
            let name = line.trim().strip_prefix('%')?.split(' ').next()?;
            self.nodes.get((*self.by_name.get(name)?)?)
        }));
        nodes.reverse();
        nodes
    }

    /// An operator that was left to a library has no such comment, but may come from one line alone.
    fn called_by(&self, call: &str) -> Option<Vec<&Node>> {
        let operator = operator_in(call)?;
        let nodes = Vec::from_iter(self.nodes.iter().filter(|node| node.operator == operator));
        nodes
            .iter()
            .all(|node| node.place == nodes[0].place)
            .then_some(nodes)
    }
}

/// `mm` from `torch.ops.aten.mm.default(a, b)` or `extern_kernels.mm(a, b)`.
fn operator_in(code: &str) -> Option<&str> {
    let function = code.split('(').next()?.rsplit(' ').next()?;
    match function.strip_prefix("torch.ops.") {
        Some(path) => path.split('.').nth(1),
        None => function.strip_prefix("extern_kernels."),
    }
}

/// A comment such as `# File: model.py:13 in forward, code: x = f(x)` holds until the next one.
fn nodes_of(graph: &str) -> Vec<Node> {
    let (mut nodes, mut place, mut sources) = (Vec::new(), None, FxHashMap::default());
    for line in graph.lines().map(str::trim) {
        if line.starts_with('#') {
            place = line.split_once("File: ").and_then(|(_, rest)| {
                let (location, code) = rest.split_once(", code: ")?;
                let (file, number) = location.rsplit_once(" in ")?.0.rsplit_once(':')?;
                let source = sources
                    .entry(file)
                    .or_insert_with(|| read(file.as_ref(), MAX_FILE_BYTES));
                Some((
                    file.into(),
                    present_line(source.as_ref()?, number.parse().ok()?, code)?,
                ))
            });
        } else if let Some((target, value)) = line.split_once(" = ")
            && let Some(operator) = operator_in(value)
        {
            nodes.push(Node {
                name: target.split(':').next().unwrap_or(target).into(),
                operator: operator.into(),
                place: place.clone(),
            });
        }
    }
    nodes
}

/// An entry outlives edits that leave the graph as it is, so its line may have moved.
fn present_line(source: &str, number: u32, code: &str) -> Option<u32> {
    let alike = (1..)
        .zip(source.lines())
        .filter(|(_, line)| line.trim() == code);
    match Vec::from_iter(alike.map(|(number, _)| number))[..] {
        [only] => Some(only),
        ref several => several.contains(&number).then_some(number),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODEL: &str =
        "# A line that is newer than the cache.\nx = words(ids)\nx = x.relu()\ny = head(x)\n";
    const CODE: &str = "\
# Graph fragment:
#   %ids : Tensor \"i64[4][1]cuda:0\" = PlaceHolder[target=ids]
#   %embedding : Tensor \"f32[4]\"[num_users=1] = call_function[target=torch.ops.aten.embedding.default](args = ())
#   %relu : Tensor \"f32[4]\"[num_users=1] = call_function[target=torch.ops.aten.relu.default](args = ())
#   return %relu
fused_0 = async_compile.triton('fused_0', '')
    fused_0.run(ids, buf0)
    fused_0.run(ids, buf1)
    extern_kernels.mm(buf0, w, out=buf2)
    buf3 = torch.ops.aten.sort.default(buf2)
";
    const GRAPH: &str = "\
def forward(self, ids):
    # File: MODEL:1 in forward, code: x = words(ids)
    embedding: \"f32[4]\" = torch.ops.aten.embedding.default(w, ids);  ids = None
    sort = torch.ops.aten.sort.default(embedding)
    # File: MODEL:2 in forward, code: x = x.relu()
    relu: \"f32[4]\" = torch.ops.aten.relu.default(embedding)
    # File: MODEL:3 in forward, code: y = head(x)
    mm: \"f32[4]\" = torch.ops.aten.mm.default(relu, w)
    # File: MODEL:4 in forward, code: a line that is gone
    sort_1 = torch.ops.aten.sort.default(mm)
";

    #[test]
    fn a_launch_is_traced_to_the_lines_that_the_model_has_now() {
        let cache = tempfile::tempdir().unwrap();
        let write = |name: &str, bytes: &[u8]| {
            let path = cache.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, bytes).unwrap();
            path
        };
        let model = write("model.py", MODEL.as_bytes());
        let graph = GRAPH.replace("MODEL", model.to_str().unwrap());
        let head = b"cache_key\x94cabc\x94inductor_post_grad_graph_str\x94X";
        write(
            "fxgraph/xy/fxyz/entry",
            &[head, graph.as_bytes(), b"\x94"].concat(),
        );
        assert!(Compiled::open(&write("ab/cabd.py", CODE.as_bytes())).is_none());

        let compiled = Compiled::open(&write("ab/cabc.py", CODE.as_bytes())).unwrap();
        let at = |line| {
            let lines = compiled.lines_at(line).into_iter().flatten();
            Vec::from_iter(lines.map(|one| (one.line, one.operators.join(" "), one.is_shared)))
        };
        assert_eq!(
            at(7),
            [(2, "embedding".into(), false), (3, "relu".into(), false)]
        );
        assert!(at(8)[0].2);
        assert_eq!(at(9), [(4, "mm".into(), false)]);
        assert_eq!([at(0), at(10), at(99)], [[], [], []]);
    }
}
