//! Which launches of a pass wait for which.
//!
//! They run in a line, but for the weight gradients, which run in a second line beside it. That keeps them off the
//! critical path of a small network, and lets a large one multiply while it waits for memory.

use std::ops::Range;

use super::launch::Launch;

#[derive(Default)]
pub struct Order {
    launches: Vec<Launch>,
    last: Option<usize>,
    last_aside: Option<usize>,
    /// The parts of the arena that the second line may still be reading, each with its reader.
    reads: Vec<(Range<usize>, usize)>,
    /// A launch of the second line that the next of the first must wait for.
    awaited: Option<usize>,
}

impl Order {
    pub fn push(&mut self, mut launch: Launch) {
        launch.after = self.last.into_iter().chain(self.awaited.take()).collect();
        self.last = Some(self.launches.len());
        self.launches.push(launch);
    }

    /// Adds a launch to the second line. It reads those parts of the arena, as the first line has left them so far.
    pub fn push_aside(&mut self, mut launch: Launch, reads: &[Range<usize>]) {
        let index = self.launches.len();
        let writer = self.last.filter(|_| !reads.is_empty());
        launch.after = self.last_aside.into_iter().chain(writer).collect();
        self.reads.extend(reads.iter().map(|range| (range.clone(), index)));
        self.last_aside = Some(index);
        self.launches.push(launch);
    }

    /// Holds the first line back until the second has read that part of the arena.
    pub fn before_writing(&mut self, written: Range<usize>) {
        let overlapping = self.reads.iter().filter(|(read, _)| read.start < written.end && written.start < read.end);
        if let Some(latest) = overlapping.map(|&(_, reader)| reader).max() {
            self.awaited = Some(latest);
            self.reads.retain(|&(_, reader)| reader > latest);
        }
    }

    pub fn finish(self) -> Vec<Launch> {
        self.launches
    }
}
