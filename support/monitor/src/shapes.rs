//! Compares the shapes of the tensors in a collective. NCCL has only counts, so it lets a transposed tensor through.
//!
//! A rank tells its ring neighbours of a shape the first time that it uses it at a line, so a loop costs no messages.

use std::collections::{BTreeSet, VecDeque};

use ringlab_findings::{Finding, Kind};
use serde::{Deserialize, Serialize};

use crate::message::Message;
use crate::process::report;
use crate::watched::Watched;
use crate::{Place, Site};

/// How many collectives a rank may be ahead of a neighbour's note, or behind it.
const RECENT_MAX: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ShapeNote {
    nth: u64,
    shape: String,
    rank: usize,
    site: String,
}

#[derive(Default)]
pub(crate) struct Shapes {
    told: BTreeSet<(Site, Site)>,
    /// The number, the shape and the place of each of this rank's last collectives that has a shape.
    recent: VecDeque<(u64, Site, Place)>,
    /// Notes of collectives that this rank has yet to make.
    early: VecDeque<ShapeNote>,
}

impl Watched {
    /// Notes the shape of the last collective. `shape` is a [`Site::text`] that reads as the shape.
    pub fn note_shape(&self, place: Place, shape: Site) {
        let Some(identity) = self.identity() else { return };
        let (nth, mut shapes) = (self.collectives(), self.shapes.lock());
        if shapes.recent.len() == RECENT_MAX {
            shapes.recent.pop_front();
        }
        shapes.recent.push_back((nth, shape, place));
        let is_new = shapes.told.insert((place.site, shape));
        let early = std::mem::take(&mut shapes.early);
        drop(shapes);
        early.into_iter().for_each(|note| self.compare_shape(note));
        if is_new {
            let note =
                ShapeNote { nth, shape: shape.to_string(), rank: identity.job_rank(), site: place.site.to_string() };
            let ranks = identity.job_ranks.len();
            let neighbours = BTreeSet::from([(identity.rank + 1) % ranks, (identity.rank + ranks - 1) % ranks]);
            let others = neighbours.into_iter().filter(|&peer| peer != identity.rank);
            others.for_each(|peer| self.post(peer, &Message::Shape(note.clone())));
            // The note must be ahead of the collective, after which either rank may exit.
            self.flush_posts();
        }
    }

    pub(crate) fn compare_shape(&self, note: ShapeNote) {
        let mut shapes = self.shapes.lock();
        let Some(&(_, shape, place)) = shapes.recent.iter().rfind(|(nth, ..)| *nth == note.nth) else {
            if shapes.recent.back().is_none_or(|(nth, ..)| *nth < note.nth) && shapes.early.len() < RECENT_MAX {
                shapes.early.push_back(note);
            }
            return;
        };
        drop(shapes);
        let own = (self.job_rank().unwrap_or(0), shape.to_string(), place.site.to_string());
        // Another count is a mismatch, and the call fails.
        if own.1 != note.shape && elements(&own.1) == elements(&note.shape) {
            let mut sides = [own, (note.rank, note.shape, note.site)];
            sides.sort();
            let [low, high] = sides.each_ref().map(|(rank, shape, site)| format!("rank {rank} has {shape} at {site}"));
            let text = format_args!("the shapes differ in {} on {}: {low}, and {high}", place.name(), self.title());
            report(Finding::new(Kind::Misuse, sides.map(|side| side.0), text));
        }
    }
}

fn elements(shape: &str) -> u64 {
    shape.split(|c: char| !c.is_ascii_digit()).filter_map(|size| size.parse().ok()).fold(1, u64::wrapping_mul)
}
