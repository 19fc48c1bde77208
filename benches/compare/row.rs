//! The rows that every system is given.

pub(crate) const ROWS_PER_SERVICE: usize = 100;
pub(crate) const NODES: usize = 1000;
pub(crate) const TAGS: [&str; 3] = ["http", "v1", "traefik.enable=true"];

/// A machine of the fleet, with which its instances are written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Node(pub(crate) usize);

impl Node {
    pub(crate) fn name(self) -> String {
        format!("node-{}", self.0)
    }

    pub(crate) fn id(self) -> String {
        uuid(self.0, 1)
    }

    pub(crate) fn secret(self) -> String {
        uuid(self.0, 2)
    }
}

/// Neighbouring numbers are as far apart as random ids would be.
fn uuid(number: usize, kind: u8) -> String {
    let scattered = (number as u32).wrapping_mul(0x9e37_79b9);
    format!("{scattered:08x}-{kind:04x}-4000-8000-{number:012x}")
}

/// An instance, named as Nomad names them.
pub(crate) struct Row {
    pub(crate) service: String,
    pub(crate) id: String,
    pub(crate) node: Node,
    pub(crate) allocation: String,
    pub(crate) address: String,
    pub(crate) port: u16,
}

impl Row {
    pub(crate) fn numbered(number: usize) -> Self {
        Self::new(service_of(number), number)
    }

    pub(crate) fn new(service: String, number: usize) -> Self {
        let allocation = uuid(number, 0);
        let id = format!("_nomad-task-{allocation}-{service}-http");
        let address = format!("10.{}.{}.{}", number >> 16 & 255, number >> 8 & 255, number & 255);
        Self { service, id, node: Node(number % NODES), allocation, address, port: 8080 }
    }

    pub(crate) fn at_port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// About 350 bytes.
    pub(crate) fn json(&self) -> String {
        self.json_with(&format!(r#""NodeID":"{}""#, self.node.id()))
    }

    /// With `fields` in place of its node.
    pub(crate) fn json_with(&self, fields: &str) -> String {
        let Self { service, id, allocation, address, port, .. } = self;
        let [a, b, c] = TAGS;
        format!(
            r#"{{"ID":"{id}","ServiceName":"{service}","Namespace":"default",{fields},"Datacenter":"dc1","JobID":"{service}","AllocID":"{allocation}","Tags":["{a}","{b}","{c}"],"Address":"{address}","Port":{port}}}"#
        )
    }
}

pub(crate) fn service_of(number: usize) -> String {
    format!("service-{}", number / ROWS_PER_SERVICE)
}
