use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::Command;

use zk_testserver::{ApacheServer, JavaProgram};

const ECHO: &str = r#"
import java.io.*;
import org.apache.curator.utils.ZKPaths;

public class Echo {
    public static void main(String[] args) throws Exception {
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            if (line.equals("fail")) throw new IllegalStateException("as asked");
            System.out.println(ZKPaths.makePath(args[0], line));
        }
    }
}"#;

async fn compile(source: &str) -> io::Result<JavaProgram> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("Echo.java"), source)?;
    JavaProgram::compile(folder.path().join("Echo.java")).await
}

#[tokio::test]
#[ignore = "needs a JDK and Apache Curator"]
async fn a_curator_program_answers_line_by_line_and_its_failure_is_quoted() {
    let program = compile(ECHO).await.unwrap();
    let mut echo = program.spawn(["$a b"]).unwrap();
    assert_eq!(echo.ask("你好").await.unwrap(), "/$a b/你好");
    echo.finish().await.unwrap();

    let error = program.spawn(["a"]).unwrap().ask("fail").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
    assert!(error.to_string().contains("as asked"), "{error}");
}

#[tokio::test]
#[ignore = "needs a JDK and Apache Curator"]
async fn a_compile_error_is_quoted() {
    let error = compile("public class Echo { Missing field; }").await.unwrap_err();
    assert!(error.to_string().contains("Missing field"), "{error}");
}

/// The test runs itself in a second process, since a process cannot safely change its own environment.
#[cfg(unix)]
#[tokio::test]
#[ignore = "needs a JDK, and Debian's Apache ZooKeeper and Curator"]
async fn the_classpath_variables_choose_the_jars() {
    const FOLDER: &str = "ZK_TEST_JAR_FOLDER";
    const SHOW: &str = r#"public class Echo { public static void main(String[] args) {
        System.out.println(System.getProperty("java.class.path"));
        System.out.println(org.apache.curator.utils.ZKPaths.makePath("a", "b"));
    } }"#;
    if let Ok(folder) = std::env::var(FOLDER) {
        let server = ApacheServer::start().await.unwrap();
        assert!(server.four_letter_word("envi").await.unwrap().contains(&format!("{folder}/zookeeper.jar")));
        let mut program = compile(SHOW).await.unwrap().spawn([""]).unwrap();
        assert!(program.read_line().await.unwrap().contains(&format!("{folder}/curator-client.jar")));
        assert_eq!(program.read_line().await.unwrap(), "/a/b");
        return;
    }
    // Always the same folder, so that the compiled class is cached once.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("other jars");
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    for name in "zookeeper zookeeper-jute slf4j-api metrics-core snappy-java guava curator-client".split(' ')
    {
        let jar = format!("{name}.jar");
        std::fs::copy(Path::new("/usr/share/java").join(&jar), folder.join(jar)).unwrap();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "the_classpath_variables_choose_the_jars"]).env(FOLDER, &folder);
    let output =
        command.envs(["ZK_CLASSPATH", "CURATOR_CLASSPATH"].map(|name| (name, folder.join("*")))).output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}
