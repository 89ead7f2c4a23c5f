//! The command's arguments, and its help.

use std::path::PathBuf;

use clap::{Arg, ArgAction, Command, value_parser};

const EXIT_CODES: &str = "Exit codes: 0 success, 1 failure, 2 wrong usage, 3 not converged, \
    4 out of time (run again to go on),\n130 Ctrl-C, 143 SIGTERM.";

pub fn command() -> Command {
    let path = |name: &'static str, help: &'static str| {
        Arg::new(name).value_parser(value_parser!(PathBuf)).help(help)
    };
    let first = |name, help| path("path", help).value_name(name).default_value("problem.toml");
    let option = |name, help| path(name, help).long(name).value_name("PATH");
    let flag = |name: &'static str, help: &'static str| {
        Arg::new(name).long(name).action(ArgAction::SetTrue).help(help)
    };
    let number = |name: &'static str, help: &'static str| {
        Arg::new(name).long(name).value_name("N").value_parser(value_parser!(usize)).help(help)
    };
    let list = |name: &'static str, value: &'static str, help: &'static str| {
        Arg::new(name).long(name).value_name(value).action(ArgAction::Append).help(help)
    };
    let problem = first("PROBLEM", "The problem file");
    let run = first("RUN", "A store, or the problem file beside it");
    let force = flag("force", "Replace files that exist");

    let commands = [
        Command::new("init").about("Write a commented problem file").args([&problem, &force]),
        Command::new("check").about("Read a problem, and try its model once").args([
            problem.clone(),
            list("at", "NAME=VALUE", "A parameter's value, in place of its prior's median"),
        ]),
        Command::new("run").about("Sample the posterior, or go on where a run stopped").args([
            problem,
            option("store", "Where to keep the run [default: PROBLEM with the ending .zarr]"),
            option("map", "Save the transport map in this file"),
            flag("quiet", "Show no progress").short('q'),
            flag("force", "Replace a different map that is in that file"),
        ]),
        Command::new("summary")
            .about("Show a run's estimates and diagnostics")
            .args([run.clone(), flag("json", "Print JSON in place of a table")]),
        Command::new("plot").about("Draw corner and trace plots, as SVG").args([
            run.clone(),
            option("output", "The beginning of the files' names [default: RUN's name]").short('o'),
            list("parameter", "NAME", "One to show; repeat it for more [default: the first 8]")
                .short('p'),
            force.clone(),
        ]),
        Command::new("export").about("Write a run's draws as CSV").args([
            run,
            option("output", "The file, or - for stdout [default: RUN's name and -draws.csv]")
                .short('o'),
            force,
        ]),
        Command::new("serve").about("Offer a problem's model, or a saved map, by UM-Bridge").args([
            first("FILE", "A problem file (.toml), or a saved map"),
            Arg::new("host").long("host").value_name("ADDRESS").help(
                "The address to listen on; whoever reaches it can run the model [default: 127.0.0.1]",
            ),
            number("port", "0 takes a free one [default: 4242]").value_parser(value_parser!(u16)),
            number("max-request-bytes", "Longer requests are refused [default: 16 MiB]"),
        ]),
    ];
    Command::new("pullback")
        .bin_name("pullback")
        .about("Exact Bayesian inference for a simulator")
        .version(env!("CARGO_PKG_VERSION"))
        .after_help(EXIT_CODES)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(commands)
}
