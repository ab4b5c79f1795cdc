//! A proxy in front of brokers, for the faults that they will not produce on demand.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::{KAFKA, until};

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
    /// The topic whose next batch is to be refused.
    refused_topic: Mutex<Option<String>>,
    /// Texts that are spoilt in every request to create a topic.
    refused_settings: Mutex<Vec<&'static str>>,
}

impl Proxy {
    pub const PRODUCE: i16 = 0;
    pub const SASL_HANDSHAKE: i16 = 17;
    const CREATE_TOPICS: i16 = 19;
    pub const END_TXN: i16 = 26;

    pub fn start() -> Self {
        Self::in_front_of(std::slice::from_ref(&KAFKA.brokers))
    }

    pub fn in_front_of(brokers: &[String]) -> Self {
        let listeners =
            Vec::from_iter(brokers.iter().map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
        let routes = brokers.iter().zip(&listeners);
        let shared = Arc::new(Shared {
            rule: Mutex::new(Arc::new(|_, _| true)),
            routes: routes
                .map(|(real, own)| [real.parse().unwrap(), own.local_addr().unwrap()])
                .collect(),
            coordinator: 0.into(),
            refused_topic: Mutex::default(),
            refused_settings: Mutex::default(),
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
        api == Self::PRODUCE && find(request, topic.as_bytes()).is_some()
    }

    /// Which broker was last asked to end a transaction.
    pub fn coordinator(&self) -> usize {
        self.shared.coordinator.load(Ordering::Relaxed)
    }

    /// Sends a request straight to a broker, and returns its answer.
    pub fn replay(broker: &str, request: &[u8]) -> Vec<u8> {
        let mut broker = TcpStream::connect(broker).unwrap();
        broker.write_all(request).unwrap();
        read_frame(&broker).unwrap()
    }

    /// Once a second batch for this topic is on its way, has the broker refuse the first as one for an
    /// unknown topic. A broker does that by itself, now and then, just after making a partition.
    pub fn refuse_a_first_batch(&self, topic: &str) {
        *self.shared.refused_topic.lock().unwrap() = Some(topic.into());
    }

    /// Has the broker refuse any new topic whose settings hold one of these texts.
    pub fn refuse_topic_settings(&self, texts: &[&'static str]) {
        *self.shared.refused_settings.lock().unwrap() = texts.into();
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

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

/// With its length.
fn read_frame(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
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
                while let Ok(answer) = read_frame(broker) {
                    _ = client.write_all(&self.redirected(answer));
                }
                client.shutdown(Shutdown::Both)
            });
            while let Ok(mut request) = read_frame(client) {
                let (rule, api) = (
                    self.rule.lock().unwrap().clone(),
                    i16::from_be_bytes([request[4], request[5]]),
                );
                if api == Proxy::END_TXN {
                    self.coordinator.store(index, Ordering::Relaxed);
                }
                self.corrupt_request(api, &mut request, client);
                if !rule(api, &request) || broker.write_all(&request).is_err() {
                    break;
                }
            }
            _ = client.shutdown(Shutdown::Both);
            broker.shutdown(Shutdown::Both)
        })
    }

    fn corrupt_request(&self, api: i16, request: &mut [u8], client: &TcpStream) {
        for text in self.refused_settings.lock().unwrap().iter() {
            if let (Proxy::CREATE_TOPICS, Some(at)) = (api, find(request, text.as_bytes())) {
                request[at] = b'_';
            }
        }
        let refused_topic = self
            .refused_topic
            .lock()
            .unwrap()
            .take_if(|topic| Proxy::produces_to(topic, api, request));
        let Some(topic) = refused_topic.map(String::into_bytes) else { return };
        until("a second batch", || {
            let mut waiting = [0; 4096];
            client.peek(&mut waiting).unwrap();
            find(&waiting, &topic).is_some()
        });
        request[find(request, &topic).unwrap()] = b'_';
    }

    /// Answers name the brokers, and must name the proxy.
    fn redirected(&self, mut answer: Vec<u8>) -> Vec<u8> {
        for route in &self.routes {
            let [real, own] =
                route.map(|it| [b"127.0.0.1", &u32::from(it.port()).to_be_bytes()[..]].concat());
            while let Some(at) = find(&answer, &real) {
                answer[at..at + own.len()].copy_from_slice(&own);
            }
        }
        answer
    }
}
