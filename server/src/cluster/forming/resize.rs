//! A change of size. Vnodes move straight from store to store, and no source is read again.
//!
//! A node takes its new keys in as they come: they count for nothing under the old roll, and a start
//! deletes them. The leader's commit of the new roll turns that around.

use std::sync::Arc;

use frazil_storage::{Placement, Run, Store, WriteSet, crash_point};
use frazil_types::{Error, Result};

use super::{Done, Plan, Site, first, joining, start_again};
use crate::cluster::Roll;
use crate::cluster::network::{Link, Network, Purpose};

/// Gives the end of the attempt.
pub fn lead(site: &Site, mut members: Vec<Link>, roll: Roll) -> Result<Error> {
    // No epoch has such a number.
    let (mark, size) = (rand::random::<u64>() | 1 << 63, site.placement().nodes);
    members.iter_mut().try_for_each(|it| it.send(&Plan::Resize { roll: roll.clone(), mark }))?;
    site.settle(&roll)?;
    first::step(&mut members)?;
    exchange(site, roll.size())?;
    members.iter_mut().try_for_each(|link| link.receive().map(|Done| ()))?;
    crash_point("before-resize-commit");
    site.store.commit(&Roll { marks: vec![mark; size], ..roll }.writes()?)?;
    crash_point("after-resize-commit");
    Ok(start_again(&site.network, format!("the cluster has its new size, {size}")))
}

pub fn follow(site: &Site, mut leader: Link, roll: &Roll, mark: u64) -> Result<Error> {
    site.settle(roll)?;
    joining::step(&mut leader)?;
    exchange(site, roll.size())?;
    site.store.prepare(mark, &WriteSet::default())?;
    // The leader restarts instead of answering.
    joining::step(&mut leader).map(|()| Error::internal("a resize has gone on"))
}

/// Gives away the vnodes that it has among `old_size` nodes and will not have, and takes the others.
fn exchange(site: &Site, old_size: usize) -> Result<()> {
    let (network, store, new) = (&site.network, &site.store, site.placement());
    let old = Placement { nodes: old_size, ..new };
    network.set_status(&format!("moving state from {old_size} to {} nodes", new.nodes));
    let others =
        |of: Placement| (0..of.nodes).filter(move |&it| it != of.node).map(move |it| of.of(it));
    std::thread::scope(|scope| {
        let giving = scope.spawn(|| {
            let mut takers = others(new).filter(|taker| taker.overlaps(old));
            takers.try_for_each(|taker| give(network, store, taker)).map_err(|it| network.lose(it))
        });
        for _ in others(old).filter(|giver| giver.overlaps(new)) {
            take(network, store).map_err(|error| network.lose(error))?;
        }
        giving.join().map_err(|panic| frazil_dataflow::panic_error(&*panic))?
    })
}

fn give(network: &Arc<Network>, store: &Store, taker: Placement) -> Result<()> {
    let mut link = network.link(taker.node, Purpose::Handover)?;
    store.hand_over(taker, |page| link.send(&Some(page)))?;
    link.send(&None::<Run>).and_then(|()| link.receive().map(|Done| ()))
}

fn take(network: &Arc<Network>, store: &Store) -> Result<()> {
    // The giver may be busy with another node.
    let mut link = loop {
        match network.arrival(|it| it.purpose == Purpose::Handover, network.timeout) {
            Some(arrival) => break network.link_on(arrival)?.vital(),
            None => network.check()?,
        }
    };
    while let Some(page) = link.receive()? {
        store.take_over(page)?;
        crash_point("during-resize");
    }
    link.send(&Done)
}
