use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;

use joiner::serve::{self, Health};

use crate::parse;

const ANY_PORTS: &str = "--bind-address 127.0.0.1 --metrics-port 0 --health-probe-port 0";

fn get(address: SocketAddr, path: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn process_is_healthy_before_it_is_ready_and_neither_when_it_hangs() {
    for (health, codes) in
        [(Health::Unready, [200, 503]), (Health::Ready, [200, 200]), (Health::Hung("actors"), [503, 503])]
    {
        let probes = serve::start(&parse(ANY_PORTS), move || health, |_| Ok(())).unwrap().probes;
        for (path, code) in ["/healthz", "/readyz"].into_iter().zip(codes) {
            assert!(get(probes, path).starts_with(&format!("HTTP/1.0 {code}")), "{path} when {health:?}");
        }
    }
}

#[test]
fn metrics_come_in_the_format_that_prometheus_reads() {
    let addresses = serve::start(&parse(ANY_PORTS), || Health::Ready, |out| out.write_all(b"up 1\n")).unwrap();
    let reply = get(addresses.metrics, "/metrics");
    assert!(reply.contains("text/plain; version=0.0.4") && reply.ends_with("\r\n\r\nup 1\n"), "{reply}");
}

#[test]
fn endless_page_is_sent_as_it_is_written_and_stops_when_its_reader_goes() {
    let (stopped, has_stopped) = mpsc::channel();
    let endless = move |out: &mut dyn Write| {
        while out.write_all(b"up 1\n").is_ok() {}
        stopped.send(()).map_err(io::Error::other)
    };
    let addresses = serve::start(&parse(ANY_PORTS), || Health::Ready, endless).unwrap();
    let (mut stream, mut start) = (TcpStream::connect(addresses.metrics).unwrap(), vec![0; 200_000]);
    stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    stream.read_exact(&mut start).unwrap();
    assert!(get(addresses.probes, "/healthz").starts_with("HTTP/1.0 200"));
    drop(stream);
    has_stopped.recv().unwrap();
}

#[test]
fn page_that_breaks_off_does_not_look_complete() {
    for fails in [false, true] {
        let write = move |out: &mut dyn Write| {
            out.write_all(b"up 1\n")?;
            if fails { Err(io::Error::other("broken")) } else { Ok(()) }
        };
        let address = serve::start(&parse(ANY_PORTS), || Health::Ready, write).unwrap().metrics;
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.1\r\nConnection: close\r\n\r\n").unwrap();
        let is_read = stream.read_to_string(&mut reply).is_ok();
        assert_eq!(is_read && reply.ends_with("\r\n0\r\n\r\n"), !fails, "{reply}");
    }
}

#[tokio::test]
async fn port_in_use_is_named_with_its_setting() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = parse(&format!("{ANY_PORTS} --metrics-port {}", taken.local_addr().unwrap().port()));
    let error = serve::start(&settings, || Health::Ready, |_| Ok(())).unwrap_err().to_string();
    assert!(error.contains("METRICS_PORT"), "{error}");
}
