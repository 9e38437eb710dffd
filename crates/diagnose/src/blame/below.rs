//! What lies below a line such as `trainer.train()`, or below a call of a compiled function.

use super::{Owner, Stack, locate};
use crate::Location;
use crate::frameworks::{is_asserting_operator, is_generated};
use cuwhy_recording::{Frame, ModelLine};

/// Inductor's comment stands above a launch, with a line that gets the stream between them.
const COMMENT_LINES: u32 = 2;

impl<'a> Stack<'a> {
    fn python_below(&self) -> impl Iterator<Item = (&'a Frame, Owner)> {
        (self.inner()).filter(|&(frame, _)| frame.module.is_none() && Some(frame) != self.compiled)
    }

    /// The innermost line of an installed package that the user's line has called, such as a model's.
    pub(crate) fn package_line(&self) -> Option<Location> {
        let mut below = self.python_below().filter(|_| self.has_user_code());
        let (frame, _) =
            below.find(|&(frame, owner)| owner == Owner::Installed && frame.line.is_some())?;
        Some(locate(frame))
    }

    /// The framework's function that made the call, such as `embedding`. A layer is named by its file.
    pub(crate) fn operator(&self) -> Option<&'a str> {
        let (frame, owner) = self.python_below().next()?;
        let file = crate::names::base_name(frame.file.as_deref()?);
        let name = match frame.function.as_deref()?.rsplit('.').next()? {
            "forward" => file.strip_suffix(".py")?,
            function => function,
        };
        (owner == Owner::Framework && name.starts_with(char::is_alphabetic)).then_some(name)
    }

    /// The model's lines in a kernel that Inductor has made. For an assert, only those that can fail one.
    pub(crate) fn model_lines(&self, has_asserted: bool) -> Vec<&'a ModelLine> {
        let asserts = |line: &&ModelLine| {
            line.operators
                .iter()
                .any(|name| is_asserting_operator(name))
        };
        let lines = self.model_lines.iter();
        let narrows = has_asserted && lines.clone().any(|line| asserts(&line));
        lines.filter(|line| !narrows || asserts(line)).collect()
    }

    /// For a kernel that Inductor has made: the operators in it, and the names that the model gives their results.
    pub(crate) fn fused(&self) -> Option<(&'a str, &'a str)> {
        self.python_below().find_map(|(frame, _)| {
            let (file, line) = (
                frame.file.as_deref().filter(|file| is_generated(file))?,
                frame.line?,
            );
            let mut above = (line.saturating_sub(COMMENT_LINES)..line).rev();
            above.find_map(|line| {
                let (_, lists) = self
                    .symbols
                    .source_line(file, line)?
                    .split_once("Source Nodes: [")?;
                let (results, operators) = lists.split_once("], Original ATen: [")?;
                Some((operators.trim_end().trim_end_matches(']'), results))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::*;
    use crate::{Code, Finding, Severity};
    use cuwhy_recording::{Ending, Frame};

    /// A failed assert in a launch below line 10 of the user's script.
    fn asserted(below: &[Frame], source: (&str, u32, &str)) -> Finding {
        asserted_in(below, source, &[])
    }

    /// The same, in a kernel with these lines and operators of a model.
    fn asserted_in(below: &[Frame], source: (&str, u32, &str), model: &[(u32, &str)]) -> Finding {
        let mut sketch = Sketch::ended(Ending::Exited(1));
        let mut launch = sketch.launch("gather", 2, 10);
        launch.site =
            sketch.site(&[below, &[python("/home/me/train.py", "<module>", 10)]].concat());
        let (file, line, text) = source;
        (sketch.process.symbols.sources).insert(file.into(), [(line, text.into())].into());
        for &(number, operator) in model {
            let mut line = cuwhy_recording::ModelLine::default();
            (line.file, line.line) = ("/home/me/model.py".into(), number);
            line.operators.push(operator.into());
            sketch
                .process
                .model_lines
                .entry(launch.site)
                .or_default()
                .push(line);
        }
        sketch.queue(work(launch));
        sketch.fault(710);
        sketch
            .diagnose()
            .expect(Code::DeviceAssert, Severity::Error, 10)
    }

    #[test]
    fn under_a_trainer_the_operator_and_the_models_line_are_shown() {
        let below = [
            python("/v/site-packages/torch/nn/functional.py", "embedding", 2500),
            python(
                "/v/site-packages/torch/nn/modules/sparse.py",
                "forward",
                190,
            ),
            python(
                "/v/site-packages/transformers/modeling_llama.py",
                "forward",
                381,
            ),
            python("<string>", "__call__", 3),
            python("/v/site-packages/transformers/trainer.py", "train", 2000),
        ];
        let finding = asserted(&below, ("", 0, ""));
        assert!(
            finding.says("`embedding` ← modeling_llama.py:381"),
            "{finding:#?}"
        );
        assert_eq!(finding.labels[1].location.line, Some(381));
        assert_eq!(finding.host_stack.len(), 5);
        assert!(!asserted(&below[..2], ("", 0, "")).says("embedding"));
    }

    #[test]
    fn an_assert_in_a_fused_kernel_is_put_down_to_the_lines_that_index() {
        let finding = asserted_in(&[], ("", 0, ""), &[(3, "relu"), (4, "index_put")]);
        assert!(
            finding.says("made it from `index_put` ← model.py:4"),
            "{finding:#?}"
        );
        assert!(!finding.says("relu"));
        assert_eq!(finding.labels[1].location.line, Some(4));
    }

    #[test]
    fn an_inductor_kernel_is_named_by_what_it_was_made_of() {
        let file = "/tmp/torchinductor_me/ab/".to_string() + &"c".repeat(52) + ".py";
        let comment = "  # Topologically Sorted Source Nodes: [rows, relu], Original ATen: [aten.index, aten.relu]";
        let finding = asserted(&[python(&file, "call", 90)], (&file, 88, comment));
        assert!(
            finding.says("from aten.index, aten.relu, for the model's rows, relu"),
            "{finding:#?}"
        );
    }
}
