//! Takes deleted rows out of the table: by dropping a file that has no other, and otherwise with
//! position deletes (merge-on-read) or by writing the file again (copy-on-write).

use std::collections::{BTreeMap, HashMap};

use frazil_types::Result;

use super::index::{Index, damaged};
use crate::table::{
    Contents, Draft, FILE_ROWS, FileRef, FileSettings, Positions, Table, read_deleted, rewrite,
};

pub struct Removal<'a> {
    pub table: &'a Table,
    pub contents: &'a Contents,
    /// The draft's own data files.
    pub written: &'a [FileRef],
    /// Set for copy-on-write.
    pub copying: Option<&'a FileSettings>,
}

impl Removal<'_> {
    /// `deletes` are by the number of their file. Returns the files that had no row left.
    pub async fn run(
        &self,
        deletes: BTreeMap<u64, Positions>,
        index: &mut Index<'_>,
        draft: &mut Draft,
    ) -> Result<Vec<FileRef>> {
        let written: HashMap<_, _> = self.written.iter().map(|file| (file.path(), file)).collect();
        let (mut emptied, mut thinned) = (Vec::new(), Vec::new());
        for (number, positions) in deletes {
            let indexed = index.count_deletes(number, positions.len())?;
            let path = indexed.path.as_str();
            let file = self.contents.data.get(path).or(written.get(path).copied());
            let file = file.ok_or_else(damaged)?.clone();
            if indexed.live_rows > 0 {
                thinned.push((file, positions));
            } else {
                index.remove_file(number)?;
                emptied.push(file);
            }
        }
        let mut removed = emptied.clone();
        match self.copying {
            Some(settings) => {
                removed.extend(thinned.iter().map(|(file, _)| file.clone()));
                self.copy(thinned, settings, index, draft).await?;
            }
            None => draft.delete_rows(self.table, self.contents, thinned).await?,
        }
        draft.remove_data(self.contents, &removed);
        Ok(emptied)
    }

    /// Small files of one partition become one.
    async fn copy(
        &self,
        thinned: Vec<(FileRef, Positions)>,
        settings: &FileSettings,
        index: &mut Index<'_>,
        draft: &mut Draft,
    ) -> Result<()> {
        let with_deletes =
            |(file, _): &(FileRef, _)| (file.clone(), self.contents.deletes_of(file));
        let earlier: Vec<_> = thinned.iter().map(with_deletes).collect();
        let earlier = read_deleted(self.table, &earlier).await?;
        let mut groups: HashMap<_, Vec<Vec<(FileRef, Positions)>>> = HashMap::new();
        for ((file, positions), earlier) in thinned.into_iter().zip(earlier) {
            let groups = groups.entry(file.partition()).or_default();
            let rows =
                |group: &[(FileRef, _)]| group.iter().map(|(file, _)| file.rows()).sum::<u64>();
            match groups.last_mut().filter(|group| rows(group) + file.rows() <= FILE_ROWS / 4) {
                Some(group) => group.push((file, positions | earlier)),
                None => groups.push(vec![(file, positions | earlier)]),
            }
        }
        let mut rewrites = Vec::new();
        for group in groups.into_values().flatten() {
            let rewritten = rewrite(self.table, &draft.files, settings, group).await?;
            draft.add(rewritten.outputs.iter().cloned());
            rewrites.push(rewritten);
        }
        index.follow(&rewrites).map(drop)
    }
}
