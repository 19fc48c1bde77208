//! What Consul's API needs of the state beside the tables of instances and nodes: reads that join the
//! two, and writes for nodes that have no agent. It sees only the namespace `default`.

mod queries;
mod writes;

pub use queries::{CatalogRead, CheckRights, Right, Scope};
