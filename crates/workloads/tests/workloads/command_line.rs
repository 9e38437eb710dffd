//! The program, on files as people save them.

use std::fs;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

use crate::noise_bytes;

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, bytes) in files {
            fs::write(folder.0.path().join(name), bytes).unwrap();
        }
        folder
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn run(&self, line: &str, input: &[u8]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuwhy-workloads"));
        command
            .args(line.split(' '))
            .args(["--device", "cpu"])
            .current_dir(&self.0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    fn output(&self, line: &str) -> String {
        let output = self.run(line, b"");
        assert!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    fn fails(&self, line: &str, expected: &str) {
        let output = self.run(line, b"");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && message.contains(expected),
            "{line}: {message}"
        );
    }
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[test]
fn samples_run() {
    let folder = Folder::with(&[]);
    for (line, expected) in [
        ("copy --sample", " bytes came back unchanged"),
        (
            "convert --sample --scale 0 --offset -1/2",
            "640×480 floats from -0.5 to -0.5",
        ),
        ("triples --sample", "i,j,k\n"),
        ("montecarlo --sample", "\nshare\t0.78"),
        ("search --sample", "\nlock\t"),
    ] {
        assert!(folder.output(line).contains(expected), "{line}");
    }
}

#[test]
fn realtime_allocates_only_in_its_first_frame() {
    let output = Folder::with(&[]).output("realtime --frames 17 --rate 1000 --points 30");
    assert!(
        output.contains("p99.99") && output.contains(" 0 driver allocations"),
        "{output}"
    );
}

#[test]
fn track_follows_its_sample_and_draws_it() {
    let folder = Folder::with(&[("points", b"x;y\n100,5;200\n2000;5\n")]);
    let csv = folder.output("track --sample --points points --draw paths.png");
    let last: Vec<_> = csv.lines().rev().nth(1).unwrap().split(',').collect();
    let [x, y] = [last[2], last[3]].map(|at| at.parse::<f32>().unwrap());
    assert!(
        (x - 113.5).hypot(y - 194.0) < 0.1 && csv.ends_with("4,1,,,outside,\n"),
        "{csv}"
    );
    let picture = image::load_from_memory(&folder.read("paths.png"))
        .unwrap()
        .into_rgb8();
    assert_eq!(picture[(113, 194)].0, [0, 255, 90]);
}

#[test]
fn convert_writes_npy_with_the_pictures_channels() {
    let (folder, pixels) = (Folder::with(&[]), noise_bytes(1, 7 * 2 * 3));
    let picture = image::RgbImage::from_vec(7, 2, pixels.clone()).unwrap();
    picture.save(folder.0.path().join("in.png")).unwrap();
    folder.output("convert in.png out.npy --scale 0.5 --offset -3");
    let file = folder.read("out.npy");
    let (header, data) = file.split_at(128);
    let text =
        b"\x93NUMPY\x01\0\x76\0{'descr': '<f4', 'fortran_order': False, 'shape': (2, 7, 3), }";
    assert!(header.starts_with(text) && header.ends_with(b" \n"));
    let expected = pixels
        .iter()
        .flat_map(|&pixel| (f32::from(pixel) / 2.0 - 3.0).to_le_bytes());
    assert!(data.iter().copied().eq(expected));
}

#[test]
fn an_output_is_whole_or_absent_and_never_its_input() {
    let folder = Folder::with(&[("in", b"data"), ("empty", b""), ("old", b"kept")]);
    fs::hard_link(folder.0.path().join("in"), folder.0.path().join("link")).unwrap();
    folder.fails("copy in ./in", "would replace the input");
    folder.fails("copy in link", "would replace the input");
    folder.fails("convert in old", "cannot read in as PNG or JPEG");
    folder.fails("copy . new", "cannot read .");
    assert_eq!(
        (folder.read("in"), folder.read("old")),
        (b"data".into(), b"kept".into())
    );
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 4);
    folder.output("copy empty old");
    assert_eq!(folder.read("old"), b"");
    assert_eq!(folder.run("copy - -", b"piped").stdout, b"piped");
}

#[test]
fn word_lists_give_the_clean_lists_result() {
    let clean = "aa\ncafé\nb a\n";
    let forms = [
        "\u{feff}aa\r\ncafé\r\nb a",
        "\naa \n\ncafé\naa\n b a\n",
        "aa\rcafé\rb a\r",
        clean,
    ];
    for words in forms.map(Vec::from).into_iter().chain([utf16(clean)]) {
        let folder = Folder::with(&[("words", &words), ("text", "aaa café b a".as_bytes())]);
        assert_eq!(
            folder.output("search --words words text"),
            "aa\t2\ncafé\t1\nb a\t1\n"
        );
    }
    Folder::with(&[("words", b"a\nb\t3\n")]).fails("search --words words", "words, line 2");
}

#[test]
fn positions_are_per_file_and_no_word_spans_two() {
    let folder = Folder::with(&[("words", b"ab\n"), ("one", b"ab a"), ("none", b"")]);
    let output = folder.run("search --words words --positions -i one none -", b"b AB");
    assert_eq!(output.stdout, b"ab\tone\t0\nab\t-\t2\n");
}

#[test]
fn point_files_give_the_clean_files_result() {
    let clean = "0,0\n1,0\n0.5,0.25\n";
    let forms = [
        clean,
        "Survey 2024\n\nX (mm),Y (mm)\r\n0,0\r\n1,0\r\n,\r\n0.5,0.25",
        "x;y;\n0;0;\n1;0;\n0,5;0,25;\n",
        "y,x\nmm,mm\n0,0\n0,1\n0.25,0.5\n",
        "0\t0\n1\t0\n0,5\t0,25\n",
        "# x y z\n 0  0 7\n1 0 7\n# the last\n0,5 0,25 7\n",
        "name,y,x,note\n\"a, b\",0,0,\nc,0,1,far\nd,\"0,25\",\"0,5\",\n",
        ",east,north\n10,0,0\n20,1,0\n30,5e-1,.25\n",
    ];
    for points in forms.map(Vec::from).into_iter().chain([utf16(clean)]) {
        let folder = Folder::with(&[("points", &points)]);
        let triples = folder.output("triples points --max-edge 1 --threshold 0.07");
        assert_eq!(
            triples,
            "i,j,k\n0,1,2\n",
            "{}",
            String::from_utf8_lossy(&points)
        );
    }
}

#[test]
fn doubtful_point_files_name_the_line() {
    for (points, message) in [
        ("1,2\n3\n", "line 2: it has 1 columns"),
        ("1,2\n3,nan\n", "line 2: \"nan\" is not a finite number"),
        ("1,2O\n3,4\n", "line 1: \"1,2O\" is not all numbers"),
        ("l,20\n3,4\n", "line 1: \"l,20\" is not all numbers"),
        ("1,5,2,5\n", "line 1 has 4 columns"),
        (
            "x,y\n1,5,2,5\n",
            "line 2 has 4 columns, and its header has 2",
        ),
        ("7\t1\n1,234\t5\n", "line 2: the comma in \"1,234\""),
        (
            "1.234;1\n1,5;5\n",
            "line 2 has \"1,5\" and line 1 has \"1.234\"",
        ),
        (
            "1,2\n#DIV/0!,4\n",
            "line 2: \"#DIV/0!\" is not a finite number",
        ),
        (
            "#N/A;#N/A\n1;2\n",
            "line 1: \"#N/A;#N/A\" is not all numbers",
        ),
        ("x,y\nNA,NA\n1,2\n", "line 2: \"NA,NA\" is under the header"),
        ("x,y\n", "no row of two or more numbers"),
    ] {
        Folder::with(&[("points", points.as_bytes())])
            .fails("triples points --max-edge 1", message);
    }
    let folder = Folder::with(&[("points", b"0,0\n1,1\n"), ("pairs", b"i,j\n1,2\n")]);
    folder.fails(
        "triples points --pairs pairs",
        "pairs: line 2: there is no point 2",
    );
}

#[test]
fn triples_past_the_limit_are_counted() {
    let output = Folder::with(&[]).run(
        "triples - --max-edge 9 --threshold 9 --limit 1",
        b"0,0\n1,0\n2,0\n",
    );
    assert_eq!(output.stdout, b"i,j,k\n0,1,2\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("2 of them are left out"));
}
