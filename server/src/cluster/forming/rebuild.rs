//! A rebuild: every node goes back to the last checkpoint, since one has lost its disk.
//!
//! All first make their new state beside the old, so until then the lost disk may still come back. The
//! leader then claims the next history, removes its old state, and puts the new in place last. Until it has, it has no roll, and
//! any start is a rebuild again.

use frazil_storage::crash_point;
use frazil_types::{Error, Result};
use uuid::Uuid;

use super::{Done, Plan, Site, joining, start_again};
use crate::backup::{Archive, Restoration};
use crate::cluster::Roll;
use crate::cluster::checkpoints::Found;
use crate::cluster::network::{Link, unfit};
use crate::cluster::node::io_failure;

pub fn impossible(lost: usize) -> Error {
    unfit(format!(
        "node {lost} has lost its state, or has an old copy, and there is no checkpoint to rebuild \
         it from: put its data directory back, or restore a backup on every node"
    ))
}

/// The next history, and where it begins. `None` if nothing is `lost`, and no cluster has been.
/// `clusters` are those that the nodes belong to.
pub fn choose(
    site: &Site,
    lost: Option<usize>,
    clusters: Vec<Uuid>,
) -> Result<Option<(u64, Found)>> {
    let nothing = || lost.map_or(Ok(None), |node| Err(impossible(node)));
    let Some((histories, _)) = &site.checkpoints else { return nothing() };
    site.runtime.block_on(async {
        let Some(checkpoint) = histories.newest_checkpoint().await? else { return nothing() };
        if clusters.iter().any(|&cluster| cluster != checkpoint.membership.cluster) {
            return Err(unfit(format!(
                "{} has the checkpoints of another cluster",
                histories.root
            )));
        }
        Ok(Some((histories.claimed().await?.last().map_or(0, |newest| newest + 1), checkpoint)))
    })
}

/// Gives the end of the attempt.
pub fn lead(
    site: Site,
    mut members: Vec<Link>,
    (history, checkpoint): (u64, Found),
) -> Result<Error> {
    let plan = Plan::Rebuild { history, checkpoint: checkpoint.clone() };
    members.iter_mut().try_for_each(|link| link.send(&plan))?;
    let (restoration, network) = (make(&site, history, &checkpoint)?, site.network.clone());
    members.iter_mut().try_for_each(|link| link.receive().map(|Done| ()))?;
    if !claim(&site, history, &checkpoint)? {
        return Ok(start_again(&network, "there is a newer checkpoint to rebuild from".into()));
    }
    drop(site);
    restoration.remove_old_state().map_err(io_failure)?;
    members.iter_mut().try_for_each(|link| link.send(&Done))?;
    members.iter_mut().try_for_each(|link| link.receive().map(|Done| ()))?;
    crash_point("during-rebuild");
    restoration.install().map_err(io_failure)?;
    let epoch = checkpoint.name.trim_start_matches('0');
    Ok(start_again(&network, format!("the cluster is rebuilt as it was in epoch {epoch}")))
}

pub fn follow(site: Site, mut leader: Link, history: u64, checkpoint: &Found) -> Result<Error> {
    let stays = site.network.node < site.placement().nodes;
    let restoration = stays.then(|| make(&site, history, checkpoint)).transpose()?;
    joining::step(&mut leader)?;
    drop(site);
    restoration.map_or(Ok(()), Restoration::install).map_err(io_failure)?;
    // The leader restarts instead of answering.
    joining::step(&mut leader).map(|()| Error::internal("a rebuild has gone on"))
}

/// Shuts the old history out, and gives whether that had ended with this checkpoint.
fn claim(site: &Site, history: u64, checkpoint: &Found) -> Result<bool> {
    let Some((histories, _)) = &site.checkpoints else { return Ok(false) };
    site.runtime.block_on(async {
        histories.claim(history, checkpoint.membership.cluster).await?;
        Ok(histories.newest_checkpoint().await?.as_ref() == Some(checkpoint))
    })
}

fn make(site: &Site, history: u64, checkpoint: &Found) -> Result<Restoration> {
    let Found { location, name, membership } = checkpoint;
    site.network.set_status(&format!("being rebuilt from {location}"));
    let made = site.runtime.block_on(async {
        let archive = Archive::at(location)?;
        let (_, manifest) = archive.find(Some(name)).await?;
        let roll = Roll::new(membership.cluster, history, site.placement());
        Restoration::make(
            (&archive, &manifest),
            &site.data_dir,
            Some(roll),
            site.secret_key.as_deref(),
        )
        .await
    });
    made.inspect(|_| crash_point("after-download")).map_err(io_failure)
}
