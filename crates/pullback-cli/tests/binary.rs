//! The binary that `cargo install` builds. The Python tests cover what it does, through the wheel.

use std::process::Command;

#[test]
fn it_takes_arguments_and_gives_exit_codes() {
    let folder = tempfile::tempdir().unwrap();
    let code = |verb: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pullback"));
        command.arg(verb).current_dir(&folder).output().unwrap().status.code()
    };
    assert_eq!(["init", "init", "nonsense"].map(code), [Some(0), Some(1), Some(2)]);
    assert!(folder.path().join("problem.toml").is_file());
}
