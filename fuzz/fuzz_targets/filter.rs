#![no_main]

use muster_fsm::GetService;
use muster_proto::v1::GetServiceRequest;

libfuzzer_sys::fuzz_target!(|filter: String| {
    if let Err(error) = GetService::try_from(GetServiceRequest { filter, ..Default::default() }) {
        assert_eq!(error.message().lines().count(), 1);
    }
});
