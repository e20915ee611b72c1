//! A real Redis Cluster.

use super::{Port, Redis, Resp, eventually};

const SLOTS: usize = 16384;

pub struct Cluster {
    /// The masters as they were at the start, in the order of their slots, and then any standbys.
    pub servers: Vec<Redis>,
    args: Vec<String>,
    buses: Vec<Port>,
}

impl Cluster {
    /// `args` are for every server. No master is replaced unless the test asks for that.
    pub fn start(masters: usize, args: &[&str]) -> Self {
        let args = args.iter().map(|&arg| arg.to_owned()).collect();
        let mut cluster = Self { servers: Vec::new(), args, buses: Vec::new() };
        for index in 0..masters {
            let [first, next] = [index, index + 1].map(|index| index * SLOTS / masters);
            cluster.add_server().ok(&["CLUSTER", "ADDSLOTSRANGE", &first.to_string(), &(next - 1).to_string()]);
        }
        cluster.await_agreement();
        cluster
    }

    fn add_server(&mut self) -> &Redis {
        let bus = Port::free();
        let own = format!(
            "--cluster-enabled yes --cluster-port {} --cluster-node-timeout 2000 --cluster-require-full-coverage no \
             --cluster-replica-validity-factor 0 --cluster-allow-replica-migration no --repl-diskless-sync-delay 0",
            bus.number
        );
        let server = Redis::start_with(&Vec::from_iter(own.split(' ').chain(self.args.iter().map(String::as_str))));
        server.ok(&["CLUSTER", "SET-CONFIG-EPOCH", &(self.servers.len() + 1).to_string()]);
        for (other, bus) in self.servers.iter().zip(&self.buses) {
            server.ok(&["CLUSTER", "MEET", "127.0.0.1", &other.addr().port().to_string(), &bus.number.to_string()]);
        }
        self.buses.push(bus);
        self.servers.push(server);
        self.servers.last().unwrap()
    }

    /// Adds a server that copies a master and can take over from it, and returns its index.
    pub fn add_standby(&mut self, master: usize) -> usize {
        let id = self.id(master);
        let standby = self.add_server();
        eventually("the standby knows its master", || standby.run(&["CLUSTER", "REPLICATE", &id]).text() == "OK");
        standby.await_copying();
        let follows = format!("slave {id}");
        eventually("all know the standby", || {
            self.servers.iter().all(|server| server.run(&["CLUSTER", "NODES"]).text().contains(&follows))
        });
        self.servers.len() - 1
    }

    fn await_agreement(&self) {
        eventually("the Cluster is formed", || {
            self.servers.iter().all(|server| {
                let info = server.run(&["CLUSTER", "INFO"]).text();
                info.contains("cluster_state:ok") && info.contains(&format!("cluster_slots_assigned:{SLOTS}"))
            })
        });
    }

    fn id(&self, index: usize) -> String {
        self.servers[index].run(&["CLUSTER", "MYID"]).text()
    }

    /// With the first server as its only seed.
    pub fn url(&self) -> String {
        format!("redis-cluster://{}", self.servers[0].addr())
    }

    pub fn slot_of(&self, key: &str) -> usize {
        self.servers[0].run(&["CLUSTER", "KEYSLOT", key]).int() as usize
    }

    /// The index of the first server with a key that matches the pattern.
    pub fn holder_of(&self, pattern: &str) -> usize {
        super::eventually_some(pattern, || self.servers.iter().position(|server| !server.keys(pattern).is_empty()))
    }

    /// Starts to move a slot as `redis-cli --cluster reshard` does, and moves up to `keys` of its keys.
    pub fn begin_move(&self, slot: usize, from: usize, to: usize, keys: usize) {
        self.servers[to].ok(&["CLUSTER", "SETSLOT", &slot.to_string(), "IMPORTING", &self.id(from)]);
        self.servers[from].ok(&["CLUSTER", "SETSLOT", &slot.to_string(), "MIGRATING", &self.id(to)]);
        (0..keys).take_while(|_| self.move_key(slot, from, to)).for_each(drop);
    }

    pub fn finish_move(&self, slot: usize, from: usize, to: usize) {
        while self.move_key(slot, from, to) {}
        for index in [to, from].into_iter().chain(0..self.servers.len()) {
            self.servers[index].ok(&["CLUSTER", "SETSLOT", &slot.to_string(), "NODE", &self.id(to)]);
        }
    }

    fn move_key(&self, slot: usize, from: usize, to: usize) -> bool {
        let (source, port) = (&self.servers[from], self.servers[to].addr().port().to_string());
        let keys = source.run(&["CLUSTER", "GETKEYSINSLOT", &slot.to_string(), "1"]);
        let Some(key) = keys.list().first() else { return false };
        let reply = source.run(&["MIGRATE", "127.0.0.1", &port, &key.text(), "0", "10000", "REPLACE"]);
        assert!(!matches!(reply, Resp::Error(_)), "{reply:?}");
        true
    }
}
