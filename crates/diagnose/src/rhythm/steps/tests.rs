use super::*;
use crate::rhythm::origins::Origins;
use cuwhy_recording::{Frame, Kind};
use std::ops::Range;

/// Makes a call every 20 µs.
#[derive(Default)]
struct Program {
    log: StepLog,
    origins: Origins,
    now_ns: u64,
}

impl Program {
    fn call(&mut self, kind: Kind, site: u64) {
        self.now_ns += 20_000;
        let call = Call {
            kind,
            site,
            start_ns: self.now_ns,
            ..Call::default()
        };
        self.log.called(&call, self.origins.part(site));
    }

    /// Puts each site at its own line of an installed file, which one line of the user's calls.
    fn describe(&mut self, sites: Range<u64>, file: &str, function: &str) {
        let frame = |file: &str, line| Frame {
            file: Some(file.into()),
            function: Some(function.into()),
            line: Some(line),
            ..Frame::default()
        };
        self.origins.add_frame(0, &frame("/home/me/train.py", 1));
        for site in sites {
            let inner = frame(&format!("/v/site-packages/{file}"), site as u32);
            self.origins.add_frame(site, &inner);
            self.origins.add_site(site, &[site, 0]);
        }
    }

    fn launch(&mut self, sites: Range<u64>, rounds: u32) {
        for _ in 0..rounds {
            sites.clone().for_each(|site| self.call(Kind::Launch, site));
        }
    }

    fn wait(&mut self, site: u64) {
        self.call(Kind::StreamSync, site);
    }

    fn steps(&self) -> u64 {
        let steps = self.log.main_loop().unwrap().steps;
        let plotted: u64 = self.log.stretches().iter().map(|one| one.steps.count).sum();
        assert_eq!(plotted + 1, steps);
        steps
    }
}

#[test]
fn an_inner_loop_is_part_of_the_step() {
    for rounds in [2, 50, 1000] {
        let mut program = Program::default();
        for _ in 0..161 {
            program.launch(1..3, rounds);
            program.wait(3);
        }
        assert_eq!(program.steps(), 161, "{rounds}");
    }
}

#[test]
fn a_token_is_a_step_of_generation() {
    let mut program = Program::default();
    program.launch(900..902, 300);
    for _ in 0..10 {
        program.launch(200..230, 1);
        for _ in 0..40 {
            program.launch(1..10, 1);
            program.launch(10..55, 24);
            program.launch(55..70, 1);
            program.wait(70);
        }
    }
    assert_eq!(program.steps(), 400);
}

#[test]
fn logging_and_epochs_are_not_steps() {
    let mut program = Program::default();
    for step in 1..=3000 {
        program.launch(1..40, 1);
        if step % 10 == 0 {
            program.launch(40..41, 1);
            program.wait(41);
        }
        if step % 300 == 0 {
            program.launch(100..120, 20);
            program.launch(120..160, 1);
        }
    }
    assert_eq!(program.steps(), 3000);
    let main = program.log.main_loop().unwrap();
    assert_eq!(main.detours.count, 9);
    let is_plain = |batch: &Tally| (780_000..790_000).contains(&batch.mean_ns());
    assert!(main.batches.iter().all(is_plain), "{:?}", main.batches);
}

#[test]
fn the_optimizer_settles_it_under_gradient_accumulation() {
    let mut program = Program::default();
    program.describe(499..505, "torch/optim/adam.py", "adam");
    for step in 0..420 {
        for _ in 0..2 {
            program.launch(1..200, 1);
            program.wait(200);
        }
        // The first step sets up the optimizer's state.
        program.launch(499..500, u32::from(step == 0));
        program.launch(500..505, 30);
    }
    assert_eq!(program.steps(), 420);
    assert!(program.log.main_loop().unwrap().is_training);
}

#[test]
fn a_slow_first_pass_over_the_layers_is_not_the_loop() {
    let mut program = Program::default();
    for _ in 0..5 {
        program.now_ns += 20_000_000;
        program.launch(100..103, 1);
    }
    for _ in 0..60 {
        program.launch(1..22, 1);
    }
    assert_eq!(program.steps(), 60);
}

#[test]
fn a_few_long_steps_outweigh_a_busy_setting_up() {
    let mut program = Program::default();
    program.launch(100..102, 25_000);
    for _ in 0..8 {
        program.now_ns += 1_000_000_000;
        program.launch(1..3, 1);
    }
    assert_eq!(program.steps(), 8);
}

#[test]
fn training_outweighs_a_longer_evaluation() {
    let mut program = Program::default();
    program.describe(1..20, "timm/models/resnet.py", "forward");
    program.describe(100..120, "timm/models/resnet.py", "forward");
    program.describe(50..52, "torch/optim/sgd.py", "_multi_tensor_sgd");
    for _ in 0..60 {
        program.launch(1..20, 1);
        program.launch(50..52, 1);
    }
    program.launch(100..120, 300);
    assert_eq!(program.steps(), 60);
}

#[test]
fn an_autotuners_loops_are_not_the_programs() {
    let mut program = Program::default();
    program.describe(500..503, "triton/testing.py", "do_bench");
    for step in 0..90 {
        for _ in 0..10 * u32::from(step % 30 == 0) {
            program.launch(500..502, 50);
            program.wait(502);
        }
        program.launch(1..4, 1);
    }
    assert_eq!(program.steps(), 90);
}

#[test]
fn a_loop_in_a_frameworks_own_thread_is_not_a_python_programs() {
    let mut program = Program::default();
    program.describe(100..103, "jax/_src/pjit.py", "call");
    for _ in 0..44 {
        program.launch(1..20, 5);
        program.wait(20);
    }
    program.launch(100..103, 360);
    assert_eq!(program.steps(), 360);
}

#[test]
fn a_loop_of_compilations_is_not_the_main_one() {
    let mut program = Program::default();
    for _ in 0..9 {
        program.now_ns += 600_000_000;
        program.log.compiled(600_000_000);
        program.wait(500);
    }
    program.launch(1..4, 500);
    assert_eq!(program.steps(), 500);
}

#[test]
fn the_outermost_range_that_is_named_as_a_step_marks_them() {
    for (name, steps) in [("train_step", 30), ("Iter", 30), ("writer", 120)] {
        let mut program = Program::default();
        for step in 0..30 {
            for _ in 0..4 {
                program.launch(1..9, 1);
                program.wait(9);
                program.log.range_ended("micro step", program.now_ns);
            }
            (program.log).range_ended(&format!("{name} #{step}"), program.now_ns);
        }
        assert_eq!(program.steps(), steps, "{name}");
    }
}

#[test]
fn a_long_run_with_ever_new_sites_stays_small_and_keeps_its_count() {
    let mut program = Program::default();
    for step in 0..20_000 {
        program.launch(1..4, 1);
        program.launch(step + 10..step + 11, 1);
    }
    assert_eq!(program.steps(), 20_000);
    assert!(program.log.sites.len() <= MAX_SITES);
    assert!(program.log.stretches().len() <= MARKER_STRETCHES);
}

#[test]
fn a_few_calls_are_no_loop() {
    let mut program = Program::default();
    program.launch(1..100, 3);
    assert_eq!(program.log.main_loop(), None);
}
