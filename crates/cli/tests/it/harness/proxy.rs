//! A proxy in front of the broker, for the faults that a broker will not produce on demand.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::KAFKA;

/// Sees each request's API key and bytes, and may wait. False cuts the connection instead.
type Rule = Arc<dyn Fn(i16, &[u8]) -> bool + Send + Sync>;

pub struct Proxy {
    pub brokers: String,
    rule: Arc<Mutex<Rule>>,
}

impl Proxy {
    pub const PRODUCE: i16 = 0;
    pub const END_TXN: i16 = 26;

    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let rule = Arc::new(Mutex::new(Arc::new(|_, _: &[u8]| true) as Rule));
        let shared = rule.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let rule = shared.clone();
                std::thread::spawn(move || serve(&client, port, &rule));
            }
        });
        Self { brokers: format!("127.0.0.1:{port}"), rule }
    }

    pub fn on_request(&self, rule: impl Fn(i16, &[u8]) -> bool + Send + Sync + 'static) {
        *self.rule.lock().unwrap() = Arc::new(rule);
    }

    /// Sends a request straight to the broker, and returns its answer.
    pub fn replay(request: &[u8]) -> Vec<u8> {
        let mut broker = TcpStream::connect(&KAFKA.brokers).unwrap();
        broker.write_all(request).unwrap();
        frame(&broker).unwrap()
    }
}

/// With its length.
fn frame(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    stream.read_exact(&mut frame[4..]).map(|()| frame)
}

fn serve(mut client: &TcpStream, port: u16, rule: &Mutex<Rule>) -> io::Result<()> {
    let mut broker = &TcpStream::connect(&KAFKA.brokers)?;
    [client, broker].iter().try_for_each(|stream| stream.set_nodelay(true))?;
    let address = |port: u16| [b"127.0.0.1", &u32::from(port).to_be_bytes()[..]].concat();
    let (real, own) = (address(KAFKA.brokers.parse::<SocketAddr>().unwrap().port()), address(port));
    std::thread::scope(|scope| {
        // The broker's answers name the broker, and must name the proxy.
        scope.spawn(move || {
            while let Ok(mut answer) = frame(broker) {
                while let Some(at) = answer.windows(real.len()).position(|window| window == real) {
                    answer[at..at + own.len()].copy_from_slice(&own);
                }
                _ = client.write_all(&answer);
            }
        });
        while let Ok(request) = frame(client) {
            let rule = rule.lock().unwrap().clone();
            if !rule(i16::from_be_bytes([request[4], request[5]]), &request)
                || broker.write_all(&request).is_err()
            {
                break;
            }
        }
        _ = client.shutdown(Shutdown::Both);
        broker.shutdown(Shutdown::Both)
    })
}
