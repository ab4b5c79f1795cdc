//! A proxy in front of brokers, for the faults that they will not produce on demand.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::KAFKA;

/// Sees each request's API key and bytes, and may wait. False cuts the connection instead.
type Rule = Arc<dyn Fn(i16, &[u8]) -> bool + Send + Sync>;

pub struct Proxy {
    pub brokers: String,
    shared: Arc<Shared>,
}

struct Shared {
    rule: Mutex<Rule>,
    /// Each broker's address, and the one that stands for it.
    routes: Vec<[SocketAddr; 2]>,
    coordinator: AtomicUsize,
}

impl Proxy {
    pub const PRODUCE: i16 = 0;
    pub const END_TXN: i16 = 26;

    pub fn start() -> Self {
        Self::before(std::slice::from_ref(&KAFKA.brokers))
    }

    pub fn before(brokers: &[String]) -> Self {
        let listeners =
            Vec::from_iter(brokers.iter().map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
        let routes = brokers.iter().zip(&listeners);
        let shared = Arc::new(Shared {
            rule: Mutex::new(Arc::new(|_, _| true)),
            routes: routes
                .map(|(real, own)| [real.parse().unwrap(), own.local_addr().unwrap()])
                .collect(),
            coordinator: 0.into(),
        });
        for (index, listener) in listeners.into_iter().enumerate() {
            let shared = shared.clone();
            std::thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    let shared = shared.clone();
                    std::thread::spawn(move || shared.serve(&client, index));
                }
            });
        }
        let brokers =
            Vec::from_iter(shared.routes.iter().map(|[_, own]| own.to_string())).join(",");
        Self { brokers, shared }
    }

    pub fn on_request(&self, rule: impl Fn(i16, &[u8]) -> bool + Send + Sync + 'static) {
        *self.shared.rule.lock().unwrap() = Arc::new(rule);
    }

    pub fn produces_to(topic: &str, api: i16, request: &[u8]) -> bool {
        api == Self::PRODUCE && request.windows(topic.len()).any(|part| part == topic.as_bytes())
    }

    /// Which broker was last asked to end a transaction.
    pub fn coordinator(&self) -> usize {
        self.shared.coordinator.load(Ordering::Relaxed)
    }

    /// Sends a request straight to a broker, and returns its answer.
    pub fn replay(broker: &str, request: &[u8]) -> Vec<u8> {
        let mut broker = TcpStream::connect(broker).unwrap();
        broker.write_all(request).unwrap();
        frame(&broker).unwrap()
    }

    /// Holds back the next commit request, so that the client repeats it, and lets it go once the
    /// next transaction has sent its records. The broker's error code for it comes on the channel.
    pub fn delay_a_commit(&self) -> std::sync::mpsc::Receiver<[u8; 2]> {
        let (answered, answer) = std::sync::mpsc::channel();
        let (seen, shared) = (Mutex::new(Vec::new()), Arc::downgrade(&self.shared));
        self.on_request(move |api, request| {
            let mut seen = seen.lock().unwrap();
            if api == Self::END_TXN && seen.len() < 4 {
                seen.push(request.to_vec());
            }
            if api == Self::END_TXN && seen.len() == 3 {
                let shared = shared.upgrade().unwrap();
                let [broker, _] = shared.routes[shared.coordinator.load(Ordering::Relaxed)];
                let answer = Self::replay(&broker.to_string(), &seen[0]);
                _ = answered.send([answer[12], answer[13]]);
            }
            api != Self::END_TXN || seen.len() != 1
        });
        answer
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

impl Shared {
    fn serve(&self, mut client: &TcpStream, index: usize) -> io::Result<()> {
        let mut broker = &TcpStream::connect(self.routes[index][0])?;
        [client, broker].iter().try_for_each(|stream| stream.set_nodelay(true))?;
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while let Ok(answer) = frame(broker) {
                    _ = client.write_all(&self.redirected(answer));
                }
                client.shutdown(Shutdown::Both)
            });
            while let Ok(request) = frame(client) {
                let (rule, api) = (
                    self.rule.lock().unwrap().clone(),
                    i16::from_be_bytes([request[4], request[5]]),
                );
                if api == Proxy::END_TXN {
                    self.coordinator.store(index, Ordering::Relaxed);
                }
                if !rule(api, &request) || broker.write_all(&request).is_err() {
                    break;
                }
            }
            _ = client.shutdown(Shutdown::Both);
            broker.shutdown(Shutdown::Both)
        })
    }

    /// Answers name the brokers, and must name the proxy.
    fn redirected(&self, mut answer: Vec<u8>) -> Vec<u8> {
        for route in &self.routes {
            let [real, own] =
                route.map(|it| [b"127.0.0.1", &u32::from(it.port()).to_be_bytes()[..]].concat());
            while let Some(at) = answer.windows(real.len()).position(|window| window == real) {
                answer[at..at + own.len()].copy_from_slice(&own);
            }
        }
        answer
    }
}
