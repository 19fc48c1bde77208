//! The messages between servers, generated from `server/proto`.

/// What a server asks of its leader.
#[allow(unreachable_pub, clippy::large_enum_variant)]
pub(crate) mod forward {
    include!(concat!(env!("OUT_DIR"), "/muster.forward.v1.rs"));
}

/// What a server asks of another region.
#[allow(unreachable_pub)]
pub(crate) mod region {
    include!(concat!(env!("OUT_DIR"), "/muster.region.v1.rs"));
}
