use std::io::{self, ErrorKind};

use zk_testserver::JavaProgram;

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
