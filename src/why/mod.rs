//! Tells a runtime stall from what only looks like one.
//!
//! `facts` holds what was read, `cause` explains it and `decide` ranks the explanations; all three are pure.
//! `inquiry` and `survey` read for the command, and `notice` for the agent.

mod answer;
mod cause;
mod decide;
mod facts;
mod inquiry;
mod local;
mod notice;
mod read;
mod survey;
mod target;
#[cfg(test)]
mod tests;
mod words;

pub use answer::Answer;
pub use inquiry::{Inquiry, without_cluster};
pub use notice::notice;
pub use target::{Target, valid_name};
