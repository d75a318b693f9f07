//! Turns the READMEs and each page of the manual into a doctest, so that no page can be left out.

use std::path::Path;
use std::{env, fs, io};

const CRATES: [&str; 5] = ["zk-proto", "zk-client", "zk-recipes", "zk-testserver", "zk-cli"];

fn main() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut pages = vec![("readme".to_owned(), root.join("README.md"))];
    pages.extend(CRATES.map(|name| (format!("{name}_readme"), root.join(name).join("README.md"))));
    for entry in fs::read_dir(root.join("docs"))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().strip_suffix(".md").map(str::to_owned);
        pages.extend(name.map(|name| (name, entry.path())));
    }
    let module = |(name, page): &(String, _)| {
        format!("#[doc = include_str!({page:?})]\nmod {} {{}}\n", name.replace('-', "_"))
    };
    println!("cargo::rerun-if-changed={}", root.join("docs").display());
    let out = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&out).join("manual.rs"), pages.iter().map(module).collect::<String>())
}
