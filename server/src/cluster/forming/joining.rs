//! A member's part in forming: it calls the leader until that answers, and follows its plan.

use std::sync::Arc;
use std::time::Duration;

use frazil_dataflow::Joint;
use frazil_types::Result;

use super::{Call, Done, Plan, Site, Standing, rebuild, resize};
use crate::cluster::member::Joined;
use crate::cluster::network::{Arrival, End, Failure, Link, Network, Purpose, unfit};
use crate::cluster::{Roll, watch};
use crate::engine::records::read_counters;

const REDIAL_DELAY: Duration = Duration::from_millis(50);

/// Any outcome but a running cluster is an error, with which the attempt has ended or must.
pub fn join(site: Site) -> Result<Joined> {
    let (network, store) = (site.network.clone(), &site.store);
    let (roll, prepared) = (Roll::read(store)?, store.prepared()?.map(|prepared| prepared.mark));
    if read_counters(&store.snapshot())?.is_some() {
        return Err(unfit(
            "the data directory has a database of its own, so it can only be node 0",
        ));
    } else if roll.is_none() && network.node >= network.peers.len() {
        let (node, size) = (network.node, network.peers.len());
        return Err(unfit(format!("--node is {node}, but the {size} of --peers count from 0")));
    }
    let standing = Standing { roll, applied: store.applied()?, prepared };
    let (mut leader, attendees) = loop {
        match call(&network, &standing)? {
            Some(begun) => break begun,
            None => std::thread::sleep(REDIAL_DELAY),
        }
    };
    let running = watch::start(&network, attendees)?;
    match leader.receive()? {
        Plan::Resize { roll, mark } => Err(resize::follow(&site, leader, &roll, mark)?),
        Plan::Rebuild { history, checkpoint } => {
            Err(rebuild::follow(site, leader, history, &checkpoint)?)
        }
        Plan::Run { roll, epoch, workers } => {
            site.settle(&roll)?;
            step(&mut leader)?;
            let (node, ducts) = site.run(&running, workers, epoch)?;
            let joint = Joint { ducts, pressure: node.pressure.clone(), others: None };
            Ok(Joined { node, orders: leader, commits: network.link(0, Purpose::Commits)?, joint })
        }
    }
}

/// Says that a step is done, and waits until that holds for all.
pub(super) fn step(leader: &mut Link) -> Result<()> {
    leader.send(&Done).and_then(|()| leader.receive().map(|Done| ()))
}

/// Gives the link and the number of attendees, unless the leader is not there to begin.
fn call(network: &Arc<Network>, standing: &Standing) -> Result<Option<(Link, usize)>> {
    let refused =
        |why| unfit(format!("node 0 at {} has refused this node: {why}", network.peers[0]));
    let mut link = match network.try_link(0, Purpose::Join) {
        Ok(link) => link,
        Err(Failure::Refused(why)) => return Err(refused(why)),
        Err(Failure::Unreachable(_)) => {
            network.set_status(&format!("waiting for node 0 at {}", network.peers[0]));
            return Ok(None);
        }
    };
    link.set_patience(Some(network.timeout))?;
    drop(link.send(standing));
    while let Ok(call) = link.receive() {
        match call {
            Call::Wait(status) => network.set_status(&status),
            Call::Refuse(why) => return Err(refused(why)),
            Call::Dismiss => {
                network.end(End::Dismissed);
                return Err(unfit("this node is not needed"));
            }
            Call::Begin { attempt, attendees } => {
                network.attempt.get_or_init(|| attempt);
                return link.set_patience(None).map(|()| Some((link.vital(), attendees)));
            }
        }
    }
    Ok(None)
}

/// For a node that calls a leader which is running, and so has no use for it.
pub fn turn_back(network: &Arc<Network>, arrival: Arrival) -> Result<()> {
    let is_listed = arrival.node < network.peers.len();
    let mut link = network.link_on(arrival)?;
    link.set_patience(Some(network.timeout))?;
    link.receive::<Standing>()?;
    // If it has restarted, the heartbeats will soon show that.
    link.send(&if is_listed {
        Call::Wait("running with another such node".into())
    } else {
        Call::Dismiss
    })
}
