//! The leader's part in forming: it waits for every member, and chooses the plan.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use frazil_storage::{Placement, VNODES};
use frazil_types::Result;
use uuid::Uuid;

use super::{Call, Done, Plan, Site, Standing, rebuild, resize};
use crate::cluster::checkpoints::Checkpoints;
use crate::cluster::network::{Link, Purpose};
use crate::cluster::{Leader, Roll, watch};
use crate::engine::records::read_counters;
use crate::engine::update_stored_catalog;

/// How often those who wait hear from the leader.
const CALL_INTERVAL: Duration = Duration::from_millis(200);

/// Any outcome but a running cluster is an error, with which the attempt has ended or must.
pub fn lead(site: Site) -> Result<Arc<Leader>> {
    let (network, size) = (site.network.clone(), site.placement().nodes);
    let epoch = read_counters(&site.store.snapshot())?.map(|counters| counters.epoch);
    let mut roll = Roll::read(&site.store)?;
    if roll.is_none() && epoch.is_some() {
        roll = Some(found_cluster(&site)?);
    }
    let (mut members, standings) = gather(&site, roll.as_ref())?;
    let (attempt, attendees) = (*network.attempt.get_or_init(Uuid::new_v4), members.len() + 1);
    members.iter_mut().try_for_each(|link| link.send(&Call::Begin { attempt, attendees }))?;
    let running = watch::start(&network, attendees)?;

    let lost = (1..).zip(&standings).find(|(node, it)| it.is_lost(*node, roll.as_ref()));
    let roll = match (roll, lost) {
        (Some(roll), None) => roll,
        (roll, lost) => {
            let lost = if roll.is_some() { lost.map(|(node, _)| node) } else { lost.map(|_| 0) };
            let rolls = standings.iter().filter_map(|it| it.roll.as_ref()).chain(&roll);
            match rebuild::choose(&site, lost, rolls.map(|it| it.cluster).collect())? {
                Some(chosen) => return Err(rebuild::lead(site, members, chosen)?),
                None => found_cluster(&site)?,
            }
        }
    };
    if roll.size() != size {
        return Err(resize::lead(&site, members, roll)?);
    }

    // Old records can be purged only while the shelf has no snapshot of them.
    update_stored_catalog(&site.store, &site.data_dir, site.secret_key.as_deref())?;
    // A worker with no vnode would have nothing to do.
    let (workers, epoch) = (site.workers.min(VNODES / size), epoch.unwrap_or(0));
    let plan = Plan::Run { roll: roll.clone(), epoch, workers };
    members.iter_mut().try_for_each(|link| link.send(&plan))?;
    site.settle(&roll)?;
    step(&mut members)?;
    let checkpoints = site.checkpoints.clone();
    let checkpoints =
        checkpoints.map(|(at, interval)| Checkpoints::new(at, roll.history, interval));
    let (node, ducts) = site.run(&running, workers, epoch)?;
    let commits = network.meet(0..size, Purpose::Commits)?.into_iter();
    let commits = commits.map(|it| network.link_on(it).map(Link::vital)).collect::<Result<_>>()?;
    Ok(Leader::new(node, roll, [members, commits], ducts, checkpoints))
}

/// Waits until every member has done its part, and lets them go on.
pub(super) fn step(members: &mut [Link]) -> Result<()> {
    members.iter_mut().try_for_each(|link| link.receive().map(|Done| ()))?;
    members.iter_mut().try_for_each(|link| link.send(&Done))
}

/// A cluster begins with one node, and grows as any does.
fn found_cluster(site: &Site) -> Result<Roll> {
    let roll = Roll::new(*site.network.cluster.get_or_init(Uuid::new_v4), 0, Placement::ALONE);
    roll.stamp(&site.store).map(|()| roll)
}

/// Those of `--peers`, and any others that still have keys.
fn gather(site: &Site, roll: Option<&Roll>) -> Result<(Vec<Link>, Vec<Standing>)> {
    let network = &site.network;
    let expected = roll.map_or(0, Roll::size).max(network.peers.len());
    let mut present = BTreeMap::<usize, (Link, Standing)>::new();
    while let Some(missing) = (1..expected).find(|node| !present.contains_key(node)) {
        let status = match network.peers.get(missing) {
            Some(address) => format!("waiting for node {missing} at {address}"),
            None => format!(
                "waiting for node {missing} to hand over its state: start it once more, with the \
                 new --peers"
            ),
        };
        network.set_status(&status);
        present.retain(|_, (link, _)| link.send(&Call::Wait(status.clone())).is_ok());

        let Some(arrival) = network.arrival(|_| true, CALL_INTERVAL) else { continue };
        let (node, purpose, mut link) = (arrival.node, arrival.purpose, network.link_on(arrival)?);
        link.set_patience(Some(network.timeout))?;
        let Some(Ok(standing)) = (purpose == Purpose::Join).then(|| link.receive()) else {
            continue;
        };
        link.set_patience(None)?;
        match turn_away(site, roll, node, &standing) {
            Some(call) => drop(link.send(&call)),
            None => drop(present.insert(node, (link, standing))),
        }
    }
    Ok(present.into_values().map(|(link, standing)| (link.vital(), standing)).unzip())
}

fn turn_away(site: &Site, roll: Option<&Roll>, node: usize, standing: &Standing) -> Option<Call> {
    let is_listed = node < site.placement().nodes;
    let why = match (roll, &standing.roll) {
        (Some(roll), _) if !is_listed && node >= roll.size() => return Some(Call::Dismiss),
        (None, _) if !is_listed => format!("node {node} is not among --peers"),
        (Some(roll), Some(its)) if its.history < roll.history && node < roll.size() => format!(
            "node {node} has been replaced, and its data directory is out of date: stop it, or \
             empty that to have the cluster rebuilt from its last checkpoint"
        ),
        (Some(_), _) if standing.is_lost(node, roll) && site.checkpoints.is_none() => {
            rebuild::impossible(node).message.clone()
        }
        _ => return None,
    };
    tracing::warn!("refused a node: {why}");
    Some(Call::Refuse(why))
}

impl Standing {
    /// Whether this store and the leader's are not of one moment, so that one of them is lost.
    fn is_lost(&self, node: usize, leaders: Option<&Roll>) -> bool {
        let Some(leaders) = leaders else { return self.roll.is_some() };
        let Some(&mark) = leaders.marks.get(node) else { return false };
        self.roll.as_ref().is_none_or(|own| own.history != leaders.history)
            || (self.applied != mark && self.prepared != Some(mark))
    }
}
