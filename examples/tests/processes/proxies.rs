//! What the command makes of answers that are not the member's own.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::*;

/// Gives the member's status to whoever asks for it, and `answer` to any other request. Says
/// whether there was such a request.
fn stand_in(stream: TcpStream, status: &str, answer: (u16, &str)) -> bool {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let is_write = head.first().is_some_and(|line| line.starts_with("DELETE"));
    let (code, body) = if is_write { answer } else { (200, status) };
    let head = format!("HTTP/1.1 {code} X\r\nConnection: close\r\nContent-Length: {}", body.len());
    let _ = write!(&stream, "{head}\r\n\r\n{body}");
    is_write
}

#[test]
fn only_the_members_own_body_says_that_a_write_was_not_applied() {
    let cluster = Cluster::init("--member 1:a", "").running();
    let (status, port) = (cluster.http.status(1).to_string(), cluster.http.port(1));
    let own = cluster.http.ask(1, "DELETE /kv/", &[]).text();
    let direct = cluster.read("client.toml");
    for (answer, exit_status) in [
        ((503, "upstream reset"), 3),
        ((503, r#"{"code":"unavailable","error":"upstream reset"}"#), 3),
        ((408, ""), 3),
        ((200, "<html>Sign in</html>"), 3),
        ((400, own.as_str()), 1),
    ] {
        let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = proxy.local_addr().unwrap();
        let by_proxy = direct.replace(&format!("127.0.0.1:{port}"), &address.to_string());
        cluster.edit("client.toml", |_| by_proxy);
        proxy.set_nonblocking(true).unwrap();
        let mut writes = 0;
        let ran = std::thread::scope(|scope| {
            let command = scope.spawn(|| cluster.run("del key"));
            until("the command runs on", || {
                if let Ok((stream, _)) = proxy.accept() {
                    stream.set_nonblocking(false).unwrap();
                    writes += u32::from(stand_in(stream, &status, answer));
                }
                command.is_finished()
            });
            command.join().unwrap()
        });
        assert_eq!((ran.status, writes), (exit_status, 1), "{answer:?}: {ran:?}");
    }
}
