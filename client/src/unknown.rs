//! Values in an answer that only a later release knows.
//!
//! prost reads an unknown value of an enum as the first one, which for health and for a node's
//! status is the good one. A caller must not send traffic on the strength of that.

use muster_proto::v1::{EventFrame, Health, HeldObject, Instance, Node, NodeStatus, event};

pub(crate) trait Settle: Sized {
    /// Turns an unknown health into critical, and an unknown status of a node into down.
    fn settle(&mut self);

    fn settled(mut self) -> Self {
        self.settle();
        self
    }
}

impl Settle for Instance {
    fn settle(&mut self) {
        self.set_status(Health::try_from(self.status).unwrap_or(Health::Critical));
    }
}

impl Settle for Node {
    fn settle(&mut self) {
        self.set_status(NodeStatus::try_from(self.status).unwrap_or(NodeStatus::Down));
    }
}

impl Settle for HeldObject {
    fn settle(&mut self) {
        self.instance.settle();
    }
}

impl Settle for EventFrame {
    fn settle(&mut self) {
        for event in &mut self.events {
            match &mut event.subject {
                Some(event::Subject::Instance(instance)) => instance.settle(),
                Some(event::Subject::Node(node)) => node.settle(),
                _ => {}
            }
        }
    }
}

impl<T: Settle> Settle for Option<T> {
    fn settle(&mut self) {
        self.iter_mut().for_each(T::settle);
    }
}

impl<T: Settle> Settle for Vec<T> {
    fn settle(&mut self) {
        self.iter_mut().for_each(T::settle);
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::message;
    use muster_proto::v1::{GetServiceResponse, ListNodesResponse};

    use super::*;
    use crate::query::{Nodes, Query, Service};

    #[test]
    fn an_unknown_health_or_status_is_never_taken_for_a_good_one() {
        let instances = [0, 7].map(|status| message!(Instance { status })).into();
        let (_, page) = Service::value(GetServiceResponse { instances, ..Default::default() });
        let healths: Vec<_> = page.instances.iter().map(Instance::status).collect();
        assert_eq!(healths, [Health::Passing, Health::Critical]);

        let nodes = [0, 7].map(|status| message!(Node { status })).into();
        let (_, nodes) = Nodes::value(ListNodesResponse { nodes, ..Default::default() });
        let statuses: Vec<_> = nodes.iter().map(Node::status).collect();
        assert_eq!(statuses, [NodeStatus::Ready, NodeStatus::Down]);
    }
}
