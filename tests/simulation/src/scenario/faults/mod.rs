//! The faults. Each is injected, lasts for a while, and is undone by the function that made it.

mod disk;
mod network;
mod operator;
mod process;

use std::cell::Cell;
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::fleet::Fleet;
use super::plan::pick;
use super::server::Server;

/// Declares each fault with its kind and the function that injects it.
macro_rules! faults {
    ($($kind:literal: $($name:ident = $inject:path),+;)+) => {
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub(super) enum Fault { $($($name,)+)+ }

        impl Fault {
            pub(super) const ALL: &[Self] = &[$($(Self::$name,)+)+];

            fn kind(self) -> &'static str {
                match self { $($(Self::$name)|+ => $kind,)+ }
            }

            async fn inject(self, strike: Strike<'_>) {
                match self { $($(Self::$name => Box::pin($inject(strike)).await,)+)+ }
            }
        }
    };
}

faults! {
    "network":
        Loss = network::lose_packets,
        Delay = network::delay_packets,
        BrokenConnections = network::break_connections,
        Partition = network::partition,
        Bridge = network::cut_one_link,
        OneWay = network::cut_one_way,
        Firewall = network::drop_calls,
        NoNewConnections = network::refuse_new_calls,
        CutRegion = network::cut_region_off;
    "disk":
        CrashAtWrite = disk::crash_at_write,
        FlippedBit = disk::flip_bit,
        SlowDisk = disk::slow_down,
        HungDisk = disk::hang,
        FullDisk = disk::fill;
    "process":
        Kill = process::kill,
        PowerCut = process::cut_power,
        Blackout = process::cut_all_power,
        Terminate = process::terminate,
        Pause = process::pause,
        Wipe = process::wipe,
        NewAddress = process::move_to_new_address,
        ClockJump = process::jump_clock,
        ClockDrift = process::drift_clock,
        AgentOutage = process::stop_agent;
    "operator":
        Join = operator::join,
        Removal = operator::remove,
        Handover = operator::hand_over,
        Restore = operator::restore,
        Upgrade = operator::upgrade,
        DeleteNode = operator::delete_node,
        DrainedInstance = operator::drain_instance,
        BrokenLock = operator::break_lock,
        BoundSession = operator::bind_session,
        Deployment = operator::deploy,
        UnusedPool = operator::make_and_delete_pool;
}

/// One fault, with the choices that every kind needs.
struct Strike<'a> {
    fleet: &'a Fleet,
    fault: Fault,
    victim: Rc<Server>,
    duration: Duration,
    random: SmallRng,
}

impl Strike<'_> {
    fn site(&self) -> usize {
        self.victim.host.site
    }

    fn victim_name(&self) -> &str {
        &self.victim.host.name
    }

    /// Notes and counts the fault. One that finds nothing to do does not call this.
    fn begin(&self, what: impl Display) {
        let timeline = self.fleet.timeline();
        timeline.note("fault", format_args!("{:?}: {what}", self.fault));
        timeline.count(format_args!("Fault of the {}: {:?}", self.fault.kind(), self.fault));
    }

    /// Notes the fault, and waits until it is to be undone.
    async fn last(&self, what: impl Display) {
        self.begin(format_args!("{what}, for {:?}", self.duration));
        sleep(self.duration).await;
        self.fleet.timeline().note("heal", format_args!("{:?}: {what}", self.fault));
    }

    /// As [`Self::last`], while the supervisors of `holds` start nothing.
    async fn last_holding(&self, holds: &[&Cell<u32>], what: impl Display) {
        holds.iter().for_each(|count| count.set(count.get() + 1));
        self.last(what).await;
        holds.iter().for_each(|count| count.set(count.get() - 1));
    }
}

/// Injects one fault after another until the plan's time is up. Several of these run at once.
pub(super) async fn inject(fleet: &Fleet, lane: usize) {
    let mut choices = fleet.plan.random(("faults", lane));
    loop {
        let mut random = SmallRng::from_rng(&mut choices);
        sleep(Duration::from_millis(random.random_range(0..2000))).await;
        if fleet.now_ms() > fleet.plan.last_fault_ms {
            return;
        }
        let fault = *fleet.plan.faults.choose(&mut random).unwrap();
        // A few outlast every timeout and TTL.
        let longest_ms = pick(&mut random, [600, 600, 2000, 2000, 2000, 8000, 20_000]);
        let duration = Duration::from_millis(random.random_range(longest_ms / 2..longest_ms));
        let victim = choose_victim(fleet, &mut random);
        fault.inject(Strike { fleet, fault, victim, duration, random }).await;
    }
}

/// The leader is chosen more often than any other.
fn choose_victim(fleet: &Fleet, random: &mut SmallRng) -> Rc<Server> {
    let site = random.random_range(0..fleet.regions.len());
    let anyone = fleet.members_of(site).choose(random).unwrap();
    let leader = fleet.regions[site].leader.borrow();
    let leader = fleet.members_of(site).find(|server| server.host.name == *leader);
    leader.filter(|_| random.random_bool(0.4)).unwrap_or(anyone).clone()
}
