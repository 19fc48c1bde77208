use std::path::Path;
use std::time::Duration;

use muster_client::CheckStatus::{Critical, Passing, Warning};
use muster_proto::limits::OUTPUT_BYTES;
use muster_proto::module::ServiceCheck;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::verdict::Streak;
use super::*;

const LONG: Duration = Duration::from_secs(60);

#[test]
fn only_a_run_as_long_as_the_threshold_changes_the_verdict() {
    let results = "+-++--+----+++w+-w---w+";
    let changes = "...P.....F..P.WP.W..F.P";
    let mut streak = Streak::default();
    let seen = results.chars().map(|result| {
        let status = [Passing, Warning, Critical]["+w-".find(result).unwrap()];
        let before = streak.verdict.status();
        streak.count(CheckState::saying(status, "because"), 2, 3);
        match streak.verdict.status() {
            now if now == before => '.',
            Some(Passing) => 'P',
            Some(Warning) => 'W',
            _ => 'F',
        }
    });
    assert_eq!(seen.collect::<String>(), changes);
}

fn probe(given: &ServiceCheck, directory: Option<&Path>) -> Probe {
    match Check::new(given, &Files { authorities: None, directory }).unwrap() {
        Check::Probed(probed) => probed.probe,
        Check::Ttl { .. } => panic!("a TTL check has no probe"),
    }
}

/// The result of an HTTP check with `settings`, while `serve` plays the application to its end.
async fn http(
    settings: Value,
    limit: Duration,
    serve: impl AsyncFnOnce(&TcpListener) -> TcpStream,
) -> CheckState {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let mut given: ServiceCheck = serde_json::from_value(settings).unwrap();
    given.http = Some(format!("http://user:hidden@{address}/health?key=hidden"));
    let probe = probe(&given, None);
    let (state, _still_open) = tokio::join!(probe.once(limit), serve(&listener));
    let neutral = |text: &str| text.replace(&address, "HOST");
    let status = state.verdict.status().unwrap();
    CheckState::new(status, &neutral(state.verdict.cause()), &neutral(&state.output))
}

/// Reads a request until it ends with `end`, and sends `answer`.
async fn exchange(listener: &TcpListener, end: &str, answer: &str) -> (TcpStream, String) {
    let (mut stream, _) = listener.accept().await.unwrap();
    let mut request = String::new();
    while !request.ends_with(end) {
        request.push(stream.read_u8().await.unwrap().into());
    }
    stream.write_all(answer.as_bytes()).await.unwrap();
    (stream, request)
}

/// The application sends `answer`, and then stays silent.
async fn against(settings: Value, answer: &str) -> CheckState {
    http(settings, LONG, async |listener| exchange(listener, "\r\n\r\n", answer).await.0).await
}

fn empty_answer(status: &str) -> String {
    format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n")
}

#[tokio::test]
async fn an_http_check_goes_by_the_status_and_its_failure_shows_no_secret() {
    let endless = against(json!({}), "HTTP/1.1 200 OK\r\ncontent-length: 999999\r\n\r\n").await;
    assert_eq!(endless, CheckState::saying(Passing, "http://HOST/health: answered 200 OK"));
    let moved = empty_answer("302 Found\r\nlocation: http://127.0.0.1:1/");
    assert_eq!(against(json!({}), &moved).await.verdict, Verdict::Passing);

    let failed = against(json!({}), "HTTP/1.1 503 \r\ncontent-length: 8\r\n\r\nno \x1b[db\n").await;
    let cause = "http://HOST/health: answered 503 Service Unavailable";
    assert_eq!(failed, CheckState::new(Critical, cause, &format!("{cause}\nno  [db")));
    assert!(!against(json!({}), "SSH-2.0\r\n").await.output.contains("hidden"));

    let accept = async |listener: &TcpListener| listener.accept().await.unwrap().0;
    let silent = http(json!({}), Duration::from_millis(100), accept).await;
    assert_eq!(silent.verdict.cause(), "http://HOST/health: no answer within 100ms");
}

#[tokio::test]
async fn only_the_listed_statuses_pass_or_warn() {
    let listed = json!({"passing_statuses": [200, 401], "warning_statuses": [429]});
    for (settings, code, status) in [
        (&listed, "401", Passing),
        (&listed, "204", Critical),
        (&listed, "429", Warning),
        (&json!({}), "429", Critical),
    ] {
        let state = against(settings.clone(), &empty_answer(code)).await;
        assert_eq!(state.verdict.status(), Some(status), "{code} with {settings}");
    }
}

#[tokio::test]
async fn an_http_check_sends_its_method_headers_and_body() {
    let settings = json!({"method": "post", "headers": {"Host": "shop.example"}, "body": "ping"});
    let state = http(settings, LONG, async |listener| {
        let (stream, request) = exchange(listener, "\r\n\r\nping", &empty_answer("200")).await;
        assert!(request.starts_with("POST /health?key=hidden HTTP/1.1\r\n"), "{request}");
        assert!(request.contains("Authorization: Basic dXNlcjpoaWRkZW4=\r\n"), "{request}");
        assert!(request.contains("Host: shop.example\r\n"), "{request}");
        assert_eq!(request.matches("Host:").count(), 1);
        stream
    });
    assert_eq!(state.await.verdict, Verdict::Passing);
}

#[tokio::test]
async fn redirects_are_followed_on_request_and_take_no_header_to_another_server() {
    let settings = json!({"follow_redirects": true, "headers": {"X-Key": "secret"}});
    let other = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let away = empty_answer(&format!("302 \r\nlocation: http://{}/", other.local_addr().unwrap()));
    let state = http(settings.clone(), LONG, async |listener| {
        exchange(listener, "\r\n\r\n", &empty_answer("307 \r\nlocation: /next")).await;
        let (_, second) = exchange(listener, "\r\n\r\n", &away).await;
        assert!(second.starts_with("GET /next ") && second.contains("secret"), "{second}");
        let (stream, third) = exchange(&other, "\r\n\r\n", &empty_answer("500")).await;
        assert!(!third.contains("secret") && !third.contains("Authorization"), "{third}");
        stream
    });
    assert!(state.await.verdict.cause().contains("answered 500"));

    let round = empty_answer("302 \r\nlocation: /health");
    let state = http(settings, LONG, async |listener| {
        for _ in 0..10 {
            exchange(listener, "\r\n\r\n", &round).await;
        }
        exchange(listener, "\r\n\r\n", &round).await.0
    });
    assert!(state.await.verdict.cause().ends_with("redirects more than 10 times"));
}

#[tokio::test]
async fn sloppy_answers_that_curl_accepts_pass() {
    let many_headers = format!("HTTP/1.1 200 OK\r\n{}\r\n", "Set-Cookie: a=b\r\n".repeat(300));
    let answers = [
        "HTTP/1.0 200 OK\n\nok",
        "HTTP/1.1 200\r\n\r\n",
        "HTTP/1.1 200 OK\r\nServer : old\r\n\r\n",
        "HTTP/1.1 200 OK\r\nX-Long: one\r\n two\r\n\r\n",
        "HTTP/1.1 200 OK\r\nX (y): z\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nlonger than that",
        &many_headers,
    ];
    for answer in answers {
        // It answers before it has read anything, as a script behind `nc -l` does.
        let state = http(json!({}), LONG, async |listener| {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.write_all(answer.as_bytes()).await.unwrap();
            stream.shutdown().await.unwrap();
            stream
        });
        assert_eq!(state.await.verdict, Verdict::Passing, "{answer:?}");
    }
}

#[tokio::test]
async fn a_body_that_comes_after_its_headers_is_read_up_to_a_bound() {
    let state = http(json!({}), LONG, async |listener| {
        let head = "HTTP/1.1 500 \r\ncontent-length: 4\r\n\r\n";
        let (mut stream, _) = exchange(listener, "\r\n\r\n", head).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        stream.write_all(b"late").await.unwrap();
        stream
    });
    assert!(state.await.output.ends_with("\nlate"));

    let state = http(json!({}), LONG, async |listener| {
        let (mut stream, _) = exchange(listener, "\r\n\r\n", "HTTP/1.1 500 \r\n\r\n").await;
        while stream.write_all(&[b'x'; 1 << 16]).await.is_ok() {}
        stream
    });
    assert!(state.await.output.len() <= OUTPUT_BYTES);
}

async fn run(words: &[&str], directory: &Path, limit: Duration) -> CheckState {
    let command = Some(words.iter().map(ToString::to_string).collect());
    probe(&ServiceCheck { command, ..ServiceCheck::default() }, Some(directory)).once(limit).await
}

#[tokio::test]
async fn a_command_goes_by_its_exit_code_and_no_shell_reads_its_words() {
    let root = Path::new("/");
    let echoed = run(&["echo", "$HOME;", "*"], root, LONG).await;
    assert_eq!(echoed, CheckState::saying(Passing, "$HOME; *"));
    assert_eq!(
        run(&["sh", "-c", "pwd; echo aside >&2; exit 1"], root, LONG).await,
        CheckState::new(Warning, "sh: exited with code 1: /", "/\naside")
    );
    for (words, cause) in [
        (&["sh", "-c", "exit 2"][..], "sh: exited with code 2"),
        (&["sh", "-c", "kill -9 $$"], "sh: was ended by signal 9"),
        (&["./absent"], "./absent: did not start: No such file or directory (os error 2)"),
    ] {
        assert_eq!(run(words, root, LONG).await, CheckState::saying(Critical, cause));
    }
    let flood = run(&["sh", "-c", "yes | head -c 5000000"], root, LONG).await;
    assert_eq!((flood.verdict, flood.output.len()), (Verdict::Passing, OUTPUT_BYTES - 1));
}

#[tokio::test]
async fn no_child_outlives_a_command_that_exits_or_times_out() {
    for (rest, limit, status) in [("", LONG, Passing), ("wait", Duration::from_secs(2), Critical)] {
        let dir = tempfile::TempDir::new().unwrap();
        let script = format!("sleep 600 & echo $! > child; {rest}");
        let state = run(&["sh", "-c", &script], dir.path(), limit).await;
        assert_eq!(state.verdict.status(), Some(status), "{state:?}");
        let child = std::fs::read_to_string(dir.path().join("child")).unwrap();
        let stat = format!("/proc/{}/stat", child.trim());
        let ended = async {
            while std::fs::read_to_string(&stat).is_ok_and(|line| !line.contains(") Z ")) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(LONG, ended).await.expect("the child still runs");
    }
}

#[test]
fn a_command_can_come_from_no_document_and_needs_a_file_of_the_host() {
    let sent: ServiceCheck = serde_json::from_value(json!({"command": ["id"]})).unwrap();
    assert_eq!(sent.command, None);
    let given = ServiceCheck { command: Some(vec!["id".into()]), ..sent };
    let refusal = Check::new(&given, &Files::default()).unwrap_err();
    assert_eq!(refusal.to_string(), "command: may come only from the agent's own files");
}
