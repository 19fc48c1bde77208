//! The bytes of records and of chunked streams.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use proptest::prelude::*;

use crate::storage::records::{self, MarksRecord, SegmentHeader, VoteRecord};
use crate::storage::*;
use crate::types::*;

fn chunked(data: &[u8]) -> Vec<u8> {
    let mut writer = ChunkWriter::new(Vec::new());
    writer.write_all(data).unwrap();
    writer.finish().unwrap()
}

fn unchunked(stream: &[u8]) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    ChunkReader::new(stream).read_to_end(&mut data).map(|_| data)
}

#[test]
fn a_chunked_stream_shows_any_flip_cut_or_addition() {
    let long: Vec<u8> = (0..600_000u32).map(|n| n as u8).collect();
    assert_eq!(unchunked(&chunked(&long)).unwrap(), long);
    let sound = chunked(b"some state");
    for at in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[at] ^= 1;
        assert!(unchunked(&flipped).is_err(), "flip at {at}");
        assert!(unchunked(&sound[..at]).is_err(), "cut at {at}");
    }
    assert!(unchunked(&[&sound[..], b"x"].concat()).is_err());
}

/// A failure here means that existing data directories no longer open.
#[test]
fn the_bytes_of_every_frame_are_pinned() {
    let labels = BTreeMap::from([("v".into(), "1".into())]);
    let profile = Profile { name: "a".into(), address: "h:1".into(), labels };
    let members = BTreeMap::from([(7, profile.clone())]);
    let membership = Membership::new(vec![[7].into()], members).unwrap();
    let id = log_id(2, 7, 300);
    let record = |payload| encode_entry(&Entry { log_id: id, payload });
    let meta = SnapshotMeta {
        last_log_id: Some(id),
        last_membership: StoredMembership::new(Some(log_id(1, 7, 4)), membership.clone()),
    };
    let marks = MarksRecord {
        purged: None,
        durable: Some(id.into()),
        committed: Some(log_id(2, 7, 5).into()),
    };
    let founders = BTreeMap::from([(7, profile.into())]);
    let server = ServerRecord { id: 7, cluster_id: Some(8), stage: Stage::CaughtUp, founders };
    let frames = [
        record(Payload::Blank),
        record(Payload::Normal(Batch(["ab".into(), "c".into()].into()))),
        record(Payload::Membership(membership)),
        records::encode_snapshot_header(&meta),
        frame::encode(&Some(VoteRecord::from(vote(2, 7, true)))),
        frame::encode(&marks),
        frame::encode(&server),
        frame::encode(&SegmentHeader { first_index: 300, salt: 9 }),
        Ok(chunked(b"ab")),
    ];
    let hex =
        frames.map(|frame| frame.unwrap().iter().map(|b| format!("{b:02x}")).collect::<String>());
    assert_eq!(
        hex,
        [
            "01b2b6d8bd0207fb2c0100",
            "01086537c30207fb2c0101020261620163",
            "01dfe32e850207fb2c01020101070107016103683a310101760131",
            "0196b52cdb010207fb2c01010107040101070107016103683a310101760131",
            "01f7cb3c7801020701",
            "013c93e58400010207fb2c0101020705",
            "014bde221a070108020107016103683a310101760131",
            "016a79b5fbfb2c0109",
            "0200000061626d48839e000000006d48839e"
        ]
    );
}

proptest! {
    #[test]
    fn no_bytes_panic_a_decoder(body in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..48)) {
        prop_assert!(check_decoders(&body));
    }
}
