//! The rows that every system is given.

pub(crate) const ROWS_PER_SERVICE: usize = 100;
pub(crate) const TAGS: [&str; 3] = ["http", "v1", "traefik.enable=true"];

/// An instance, named as Nomad names them.
pub(crate) struct Row {
    pub(crate) service: String,
    pub(crate) id: String,
    pub(crate) allocation: String,
    pub(crate) address: String,
    pub(crate) port: u16,
}

impl Row {
    pub(crate) fn numbered(number: usize) -> Self {
        Self::new(service_of(number), number)
    }

    pub(crate) fn new(service: String, number: usize) -> Self {
        let scattered = (number as u32).wrapping_mul(0x9e37_79b9);
        let allocation = format!("{scattered:08x}-0000-4000-8000-{number:012x}");
        let id = format!("_nomad-task-{allocation}-{service}-http");
        let address = format!("10.{}.{}.{}", number >> 16 & 255, number >> 8 & 255, number & 255);
        Self { service, id, allocation, address, port: 8080 }
    }

    pub(crate) fn at_port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// About 300 bytes.
    pub(crate) fn json(&self) -> String {
        let Self { service, id, allocation, address, port } = self;
        let [a, b, c] = TAGS;
        format!(
            r#"{{"ID":"{id}","ServiceName":"{service}","Namespace":"default","Datacenter":"dc1","JobID":"{service}","AllocID":"{allocation}","Tags":["{a}","{b}","{c}"],"Address":"{address}","Port":{port}}}"#
        )
    }
}

pub(crate) fn service_of(number: usize) -> String {
    format!("service-{}", number / ROWS_PER_SERVICE)
}
