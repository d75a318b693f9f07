//! Compiles a Java source file against Curator, runs it, and talks to it line by line.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use futures::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::Mutex;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::classpath;
use super::sandbox::{Sandbox, Streams};

const MAX_LINE: usize = 64 << 20;
const QUICK_START: [&str; 2] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

pub(super) fn jvm_options(stock_jit: bool) -> Vec<OsString> {
    // A killed JVM would leave its performance counters in the temporary folder.
    let always = ["-XX:-UsePerfData", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"];
    always.into_iter().chain(QUICK_START.into_iter().filter(|_| !stock_jit)).map(OsString::from).collect()
}

/// The folder of compiled classes. It is kept beside the running executable, so `cargo clean` removes it.
pub(super) async fn compile(class: &str, source: &[u8], jars: &[PathBuf]) -> io::Result<PathBuf> {
    // Tests that start together would each run a compiler.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;

    let mut hasher = DefaultHasher::new();
    (source, jars).hash(&mut hasher);
    let cache = env::current_exe()?.with_file_name("java-classes");
    let classes = cache.join(format!("{class}-{:016x}", hasher.finish()));
    if classes.exists() {
        return Ok(classes);
    }
    fs::create_dir_all(&cache)?;
    let sandbox = Sandbox::new(Some(&cache))?;
    let file = sandbox.path().join(format!("{class}.java"));
    let output = sandbox.path().join("classes");
    fs::write(&file, source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source))?;
    fs::create_dir(&output)?;
    let for_its_jvm = |option: OsString| OsString::from_iter([OsStr::new("-J"), &option]);
    let mut arguments: Vec<_> = jvm_options(false).into_iter().map(for_its_jvm).collect();
    arguments.extend(["-proc:none", "-encoding", "UTF-8", "-d", "classes"].map(OsString::from));
    arguments.extend(classpath::option(jars)?);
    arguments.push(file.into());
    sandbox.spawn("javac", &arguments, Streams::Logged)?;
    sandbox.wait_for_success(&format!("compiling {class}.java")).await?;
    match fs::rename(output, &classes) {
        // Another process may have compiled the same source meanwhile.
        Err(error) if !classes.exists() => Err(error),
        _ => Ok(classes),
    }
}

/// A Java program of one source file, with Apache Curator and ZooKeeper's client on its classpath.
///
/// The jars are those of `CURATOR_CLASSPATH`, or else Debian's.
#[derive(Debug, Clone)]
pub struct JavaProgram {
    class: String,
    classpath: Vec<PathBuf>,
    stock_jit: bool,
}

impl JavaProgram {
    /// Compiles a file whose main class has the file's name and no package. The result is cached by content.
    ///
    /// # Errors
    /// If the file, the JDK or the jars are missing, or with the compiler's output if it fails.
    ///
    /// # Cancel safety
    /// Dropping the future kills the compiler and caches nothing.
    pub async fn compile(file: impl AsRef<Path>) -> io::Result<Self> {
        let file = file.as_ref();
        let source = fs::read(file)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot read {file:?}: {error}")))?;
        let class = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut classpath = classpath::CURATOR.find(None)?;
        classpath.push(compile(&class, &source, &classpath).await?);
        Ok(Self { class, classpath, stock_jit: false })
    }

    /// Leaves the JVM's compilers and collector at their defaults, as a benchmark must.
    #[must_use]
    pub fn stock_jit(mut self) -> Self {
        self.stock_jit = true;
        self
    }

    /// Runs the program with these arguments. Call it inside a tokio runtime.
    ///
    /// # Errors
    /// Outside a tokio runtime, or if the process cannot be started.
    pub fn spawn(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<JavaProcess> {
        tokio::runtime::Handle::try_current().map_err(io::Error::other)?;
        let mut command = jvm_options(self.stock_jit);
        command.extend(classpath::option(&self.classpath)?);
        command.push((&self.class).into());
        command.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        let sandbox = Sandbox::new(None)?;
        sandbox.spawn("java", &command, Streams::Piped)?;
        let (input, output) = sandbox.take_pipes().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(JavaProcess {
            class: self.class.clone(),
            input: ChildStdin::from_std(input)?,
            output: FramedRead::new(
                ChildStdout::from_std(output)?,
                LinesCodec::new_with_max_length(MAX_LINE),
            ),
            sandbox,
        })
    }
}

/// A running [`JavaProgram`]. It is killed when this is dropped, or when the process ends in any way.
#[derive(Debug)]
pub struct JavaProcess {
    class: String,
    input: ChildStdin,
    output: FramedRead<ChildStdout, LinesCodec>,
    sandbox: Sandbox,
}

impl JavaProcess {
    /// Writes one line to the program's standard input.
    ///
    /// # Cancel safety
    /// Dropping the future can leave part of the line written.
    pub async fn send(&mut self, line: &str) -> io::Result<()> {
        match self.input.write_all(format!("{line}\n").as_bytes()).await {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(self.why_it_ended().await),
            written => written,
        }
    }

    /// Waits, without a deadline, for the next line of standard output, of up to 64 MiB. If the program
    /// ends first, the error has the kind `UnexpectedEof` and quotes its standard error.
    ///
    /// # Cancel safety
    /// Dropping the future loses no output, so it can be raced against a timeout.
    pub async fn read_line(&mut self) -> io::Result<String> {
        match self.output.next().await {
            Some(line) => line.map_err(io::Error::other),
            None => Err(self.why_it_ended().await),
        }
    }

    /// Sends a line and reads one.
    ///
    /// # Cancel safety
    /// If the future is dropped, the answer goes to the next read.
    pub async fn ask(&mut self, line: &str) -> io::Result<String> {
        self.send(line).await?;
        self.read_line().await
    }

    /// The JVM's process id, until it is known to have ended.
    pub fn pid(&self) -> Option<u32> {
        self.sandbox.pid()
    }

    /// Closes the program's input, discards its remaining output, and waits for it to exit with status 0.
    ///
    /// # Cancel safety
    /// Dropping the future kills the program.
    pub async fn finish(self) -> io::Result<()> {
        let Self { class, input, output, sandbox } = self;
        drop(input);
        let drain = async {
            output.count().await;
            std::future::pending().await
        };
        tokio::select! {
            ended = sandbox.wait_for_success(&class) => ended,
            never = drain => never,
        }
    }

    async fn why_it_ended(&self) -> io::Error {
        let cause = match self.sandbox.wait(&self.class).await {
            Ok(status) => self.sandbox.exit_error(&self.class, status),
            Err(error) => error,
        };
        io::Error::new(io::ErrorKind::UnexpectedEof, cause)
    }
}
