//! Commands about `zk` itself, which need no server.

use clap::CommandFactory;
use serde_json::json;

use crate::failure::Outcome;
use crate::options::Options;
use crate::output::Output;

pub(crate) fn version(output: &mut Output) -> Outcome {
    let version = env!("CARGO_PKG_VERSION");
    Ok(output.result(|| json!({ "version": version }), [format!("zk {version}")], None)?)
}

pub(crate) fn completions(shell: clap_complete::Shell, output: &mut Output) -> Outcome {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Options::command(), "zk", &mut script);
    Ok(output.data(&script, false)?)
}
