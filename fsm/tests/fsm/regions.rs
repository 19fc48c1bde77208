//! A primary's state and a secondary's, with the batches between them carried by hand.

use muster_fsm::log::*;
use muster_fsm::*;
use muster_proto::FIRST_VERSION;
use muster_proto::v1::*;
use proptest::prelude::*;
use prost::Message;

use crate::{apply, reloaded, submit_with};

const ADMIN: &str = "admin";

fn founded(primary_region: &str) -> State {
    let (mut state, founding) = (
        State::default(),
        RaiseVersion { primary_region: primary_region.into(), ..Default::default() },
    );
    apply(&mut state, &Command::raise_version(&FIRST_VERSION, founding).encode_to_vec()).0.unwrap();
    state
}

fn primary() -> State {
    let (mut state, origin) =
        (founded(""), Origin { auth_context: Some(AuthContext::default()), ..Origin::default() });
    submit_with(&mut state, BootstrapRequest::default().into(), &origin, ADMIN).0.unwrap();
    state
}

/// A token's or a role's name is its id too.
fn write(
    state: &mut State,
    write: impl Into<Write>,
    random: &str,
) -> Result<outcome::Result, Reason> {
    let origin = Origin {
        credential: ADMIN,
        auth_context: Some(AuthContext::default()),
        ..Origin::default()
    };
    submit_with(state, write.into(), &origin, random).0.map_err(|error| error.reason())
}

fn claim(name: &str) -> EnsureIdentityRequest {
    EnsureIdentityRequest { name: name.into(), ..Default::default() }
}

fn token(global: bool) -> PutTokenRequest {
    PutTokenRequest { management: true, global, ..Default::default() }
}

fn fetch(primary: &State, secondary: &State) -> Vec<Batch> {
    let cursors = SharedKind::shared_at(secondary.version())
        .map(|kind| secondary.secondary().unwrap().cursor(kind));
    Changes(cursors.collect()).answer(primary, &Rights::UNCHECKED)
}

fn take(secondary: &mut State, batches: Vec<Batch>) {
    apply(
        secondary,
        &Command::replicate(Replicate { batches, ..Default::default() }, 0).encode_to_vec(),
    )
    .0
    .unwrap();
    *secondary = reloaded(secondary);
}

/// Returns how many records that took.
fn catch_up(primary: &State, secondary: &mut State) -> usize {
    let mut records = 0;
    for _ in 0..100 {
        let batches = fetch(primary, secondary);
        if batches.iter().all(|batch| batch.from == batch.to) {
            return records;
        }
        records += batches.iter().map(|batch| batch.records.len()).sum::<usize>();
        take(secondary, batches);
    }
    panic!("replication does not end");
}

fn shared(state: &State) -> impl PartialEq + std::fmt::Debug + use<> {
    let (rights, prefix) = (&Rights::UNCHECKED, String::new);
    let mut tokens = ListTokens { prefix: prefix() }.answer(state, rights);
    tokens.retain(|token| token.global);
    let policies: Vec<_> = (0..8)
        .map(|at| {
            GetPolicy { name: format!("k{at}") }
                .answer(state, &state.rights(ADMIN, Some(&AuthContext::default())))
        })
        .collect();
    let roles = ListRoles { prefix: prefix() }
        .answer(state, &state.rights(ADMIN, Some(&AuthContext::default())));
    (
        ListNamespaces { prefix: prefix() }.answer(state, rights),
        ListPools.answer(state, rights),
        ListIdentities.answer(state, rights),
        tokens,
        policies,
        roles,
    )
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    /// Namespaces are so large that five fill a batch, so copies and changes both come in parts.
    #[test]
    fn a_secondary_ends_equal_whatever_comes_between_its_batches(steps in prop::collection::vec((0..18, 0..8, 0..3usize), 20..100)) {
        let (mut primary, mut secondary, mut late) = (primary(), founded("east"), Vec::new());
        for (step, key, variant) in steps {
            let name = format!("k{key}");
            let change: Write = match step {
                0..=3 => PutNamespaceRequest { name: name.clone(), meta: [("a".into(), "x".repeat(60_000 + variant))].into(), ..Default::default() }.into(),
                4 => DeleteNamespaceRequest { name: name.clone() }.into(),
                5 => PutPolicyRequest { name: name.clone(), description: variant.to_string(), ..Default::default() }.into(),
                6 => DeletePolicyRequest { name: name.clone() }.into(),
                7 | 8 => {
                    let exists = GetRole(muster_proto::message!(RoleLink { id: name.clone() })).answer(&primary, &Rights::UNCHECKED).is_some();
                    PutRoleRequest { id: if exists { name.clone() } else { String::new() }, name: format!("r{variant}"), ..Default::default() }.into()
                }
                9 => DeleteRoleRequest { id: name.clone() }.into(),
                10 => token(variant > 0).into(),
                11 => DeleteTokenRequest { accessor_id: name.clone() }.into(),
                12 => claim(&name).into(),
                13 => RetireIdentityRequest { name: name.clone() }.into(),
                _ => {
                    match step {
                        14 => primary = reloaded(&primary),
                        15 => take(&mut secondary, std::mem::take(&mut late)),
                        _ => {
                            late = fetch(&primary, &secondary);
                            take(&mut secondary, late.clone());
                        }
                    }
                    continue;
                }
            };
            let _ = write(&mut primary, change, &name);
        }
        catch_up(&primary, &mut secondary);
        prop_assert!(shared(&secondary) == shared(&primary));
        prop_assert_eq!(secondary.secondary().unwrap().differences(), "");
    }
}

#[test]
fn only_what_changed_is_sent_and_a_secondary_issues_nothing() {
    let (mut primary, mut secondary) = (primary(), founded("east"));
    (0..100).for_each(|at| _ = write(&mut primary, claim(&format!("a{at}")), ""));
    assert_eq!(catch_up(&primary, &mut secondary), 103);
    write(&mut primary, claim("b"), "").unwrap();
    write(&mut primary, token(false), "local").unwrap();
    assert_eq!(catch_up(&primary, &mut secondary), 2, "the identity and its pool");

    assert!(matches!(write(&mut secondary, claim("b"), ""), Ok(outcome::Result::Identity(_))));
    let owned: [Write; 4] = [
        claim("c").into(),
        token(true).into(),
        DeleteTokenRequest { accessor_id: ADMIN.into() }.into(),
        PutNamespaceRequest { name: "n".into(), ..Default::default() }.into(),
    ];
    for change in owned {
        assert_eq!(write(&mut secondary, change, "t"), Err(Reason::NotApplied));
    }
    assert!(shared(&secondary) == shared(&primary));
}

#[test]
fn a_conflict_in_one_identity_holds_up_no_revocation_and_changes_no_number() {
    let (mut primary, mut secondary) = (primary(), founded("east"));
    write(&mut primary, token(true), "revoked").unwrap();
    let mut restored = primary.clone();
    write(&mut primary, claim("ann"), "").unwrap();
    catch_up(&primary, &mut secondary);

    for name in ["bob", "cy", "ann"] {
        write(&mut restored, claim(name), "").unwrap();
    }
    write(&mut restored, DeleteTokenRequest { accessor_id: "revoked".into() }, "").unwrap();
    catch_up(&reloaded(&restored), &mut secondary);
    assert!(!secondary.knows_secret("revoked"));
    let numbers: Vec<_> = ListIdentities
        .answer(&secondary, &Rights::UNCHECKED)
        .into_iter()
        .map(|own| (own.name, own.uid))
        .collect();
    assert_eq!(numbers, [("ann".into(), 50_000), ("cy".into(), 50_001)]);
    let differences = secondary.secondary().unwrap().differences();
    assert!(differences.starts_with(r#"identity "ann" has 50002 in the primary, while "ann" has 50000 here; identity "bob" has 50000"#), "{differences}");
}

#[test]
fn a_record_with_a_newer_version_or_an_unknown_field_is_not_taken() {
    let batch = fetch(&primary(), &founded("east")).remove(0);
    batch.check_readable(&FIRST_VERSION).unwrap();
    let (mut newer, mut wider) = (batch.clone(), batch);
    newer.records[0].version = "0.2.0".into();
    // Field 15 of the namespace inside, which grows by those two bytes.
    wider.records[0].record[1] += 2;
    wider.records[0].record.extend([15 << 3, 1]);
    Record::decode(&wider.records[0].record[..]).unwrap();
    for batch in [newer, wider] {
        assert!(
            batch
                .check_readable(&FIRST_VERSION)
                .unwrap_err()
                .message()
                .contains("so no namespace is replicated; upgrade")
        );
    }
}

#[test]
fn a_secondary_drops_a_deleted_pool_once_it_is_at_version_0_2() {
    let raise = Command::raise_version(&crate::NEWEST_VERSION, Default::default()).encode_to_vec();
    for is_upgraded in [false, true] {
        let mut primary = primary();
        let mut secondary = founded("east");
        apply(&mut primary, &raise).0.unwrap();
        if is_upgraded {
            apply(&mut secondary, &raise).0.unwrap();
        }
        let ranges = vec![Range::new(1000, 1099)];
        let pool = PutPoolRequest { name: "slip".into(), ranges, ..Default::default() };
        write(&mut primary, pool, "").unwrap();
        catch_up(&primary, &mut secondary);
        write(&mut primary, DeletePoolRequest { name: "slip".into() }, "").unwrap();
        catch_up(&primary, &mut secondary);
        let pools = ListPools.answer(&secondary, &Rights::UNCHECKED).len();
        let differences = secondary.secondary().unwrap().difference_count();
        assert_eq!((pools, differences), if is_upgraded { (1, 0) } else { (2, 1) });
    }
}

#[test]
fn a_pool_chooses_no_number_until_those_that_a_secondary_knows_are_adopted() {
    let mut state = primary();
    let raise = Command::raise_version(&crate::NEWEST_VERSION, Default::default());
    apply(&mut state, &raise.encode_to_vec()).0.unwrap();
    write(&mut state, AwaitNumbers { uids: vec![50_000] }, "").unwrap();
    state = reloaded(&state);
    assert_eq!(write(&mut state, claim("new"), "").unwrap_err(), Reason::PoolFenced);
    write(&mut state, EnsureIdentityRequest { uid: Some(50_000), ..claim("old") }, "").unwrap();
    write(&mut state, claim("new"), "").unwrap();
}
