//! A reader of a load that runs on another node. It joins the snapshot, copies and decodes its ranges,
//! and sends the rows to the first node, which writes all tables.

use std::ops::Range;

use frazil_types::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::reader::Reader;
use super::shape::Shape;
use super::{Postgres, upstream_error};
use crate::capture::Copied;
use crate::capture::send_copied;
use crate::{Line, Mirror, OptionReader, Options, Trade};

#[derive(Serialize, Deserialize)]
struct Job {
    options: Options,
    /// The statements that join the snapshot.
    join: String,
    mirror: Mirror,
    shape: Shape,
}

pub struct RemoteReader(Line);

impl RemoteReader {
    /// Returns once the node is in the snapshot.
    pub async fn hire(
        postgres: &Postgres,
        node: usize,
        join: &str,
        (mirror, shape): (&Mirror, &Shape),
    ) -> Result<Option<Self>> {
        let Some(crew) = postgres.crew.as_ref().filter(|_| node > 0) else { return Ok(None) };
        let mut line = crew.hire(node, Trade::PostgresCopy).await?;
        let (options, join) = (postgres.options.clone(), join.to_owned());
        line.send(&Job { options, join, mirror: mirror.clone(), shape: shape.clone() }).await?;
        line.receive::<Result<()>>().await?.map(|()| Some(Self(line)))
    }

    pub async fn run(mut self, ranges: Vec<Range<u32>>, out: mpsc::Sender<Copied>) {
        if let Err(error) = self.0.send(&ranges).await {
            return drop(out.send(Err(error)).await);
        }
        while out.send(self.0.receive().await.flatten()).await.is_ok() {}
    }
}

/// The other end of [`Trade::PostgresCopy`].
pub async fn copy_for_first_node(mut line: Line) -> Result<()> {
    let Job { options, join, mirror, shape } = line.receive().await?;
    let joined = async {
        let postgres = Postgres::new(&mut OptionReader::new(&options), &options, String::new())?;
        let client = postgres.connect().await?;
        client.batch_execute(&join).await.map_err(upstream_error).map(|()| client)
    };
    let joined = joined.await;
    line.send(&joined.as_ref().map(drop)).await?;
    let (client, ranges): (_, Vec<Range<u32>>) = (joined?, line.receive().await?);
    let reading = |out| Reader::new(client, &mirror, &shape, out).run(ranges.into_iter());
    send_copied(&mut line, reading).await
}
