//! Sweeps on Slurm: against stand-ins for its commands, and under `.ci/slurm` against the real thing.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use crate::common::{Scratch, eventually, losses};
use crate::keeping::{NET, each};

const SWEEP: &str = "train net.yaml --threads 1 --steps 20 --vary bn=true,false --seeds 2";
/// It would run a command, or lose a part, if it reached a shell or `sbatch` as anything but text.
const FOLDER: &str = r#""it's \$(touch x) %j""#;

/// Runs the script's tasks one after another, in the background, and lists them as running until they have ended.
const SBATCH: &str = r#"#!/bin/sh
cat >script
case "$*" in *--partition=none*) echo "invalid partition specified: none" >&2; exit 1 ;; esac
for last; do :; done
echo "$*" >>submitted
(for task in $(seq 0 "${last#--array=0-}"); do
  SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=$task sh script
done; touch ended) >/dev/null 2>&1 &
echo '7;cluster'
"#;
/// Fails the first time, as it may on a busy cluster.
const SQUEUE: &str = r#"#!/bin/sh
[ -e asked ] || { touch asked; echo "Socket timed out" >&2; exit 1; }
[ -e ended ] || printf '%s RUNNING\n' 0 1 2 3
"#;

fn with_stand_ins(scratch: &Scratch, line: &str) -> Output {
    scratch.write("net.yaml", NET);
    for (name, script) in [("bin/sbatch", SBATCH), ("bin/squeue", SQUEUE), ("bin/scontrol", "#!/bin/sh\n")] {
        scratch.write(name, script);
        std::fs::set_permissions(scratch.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    scratch.command(line).env("PATH", format!("{}:{}", scratch.path("bin").display(), env!("PATH"))).output().unwrap()
}

#[test]
fn one_array_gives_the_losses_of_a_local_sweep() {
    let scratch = Scratch::new();
    let line = format!("{SWEEP} --on slurm --sbatch='--time=5 --comment=\"a b\"' --out {FOLDER} --format json");
    let output = with_stand_ins(&scratch, &line);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(losses(&serde_json::from_slice(&output.stdout).unwrap()), losses(&scratch.json(SWEEP)));
    let submitted = scratch.read("submitted");
    assert!(submitted.lines().count() == 1 && submitted.contains("--time=5 --comment=a b"), "{submitted}");
    assert!(!scratch.path("x").exists());
}

#[test]
fn a_refusal_is_passed_on_and_leaves_nothing() {
    let scratch = Scratch::new();
    let output = with_stand_ins(&scratch, &format!("{SWEEP} --on slurm --sbatch=--partition=none --out r"));
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains("invalid partition"), "{message}");
    assert!(!scratch.path("r").exists());
}

#[test]
#[ignore = "it needs a Slurm cluster, which .ci/slurm starts"]
fn a_cancelled_sweep_says_so_and_is_finished_by_resuming_it() {
    let scratch = Scratch::new();
    scratch.write("net.yaml", NET).run(&format!("{SWEEP} --on slurm --sbatch=--hold --out {FOLDER} --detach"));
    let listing = format!("runs {FOLDER}");
    assert_eq!(each(&scratch, &listing, "status"), ["queued"; 4]);
    let reason_for = |run: usize| each(&scratch, &listing, "reason").remove(run);

    let manifest =
        std::fs::read(format!("{}/run.json", scratch.path(&each(&scratch, &listing, "folder")[0]).display()));
    let manifest: serde_json::Value = serde_json::from_slice(&manifest.unwrap()).unwrap();
    assert!(Command::new("scancel").arg(manifest["owner"]["slurm"]["job"].to_string()).status().unwrap().success());
    eventually(|| "the cancelling".into(), || each(&scratch, &listing, "status") == ["stopped"; 4]);
    assert!(reason_for(3).contains("was cancelled"), "{}", reason_for(3));

    assert_eq!(losses(&scratch.json(&format!("train --resume {FOLDER} --on slurm"))), losses(&scratch.json(SWEEP)));
}
