//! A document for people, written once and shown in a terminal, as Markdown or as a page.
//!
//! Blocks hold plain text. Each form escapes it, so text from pods and files stays text in all of them.

pub mod chart;
mod html;
mod markdown;
mod terminal;

use jiff::Timestamp;

pub struct Document {
    pub title: String,
    pub blocks: Vec<Block>,
}

pub enum Block {
    /// The sentence that matters most.
    Lead(String),
    Heading(String),
    Paragraph(String),
    /// Names with their values.
    Facts(Vec<(String, String)>),
    List(Vec<String>),
    Table(&'static [&'static str], Vec<Vec<String>>),
    /// Lines whose alignment matters.
    Preformatted(Vec<String>),
    /// A picture of what a table also says, so that only the page needs to show it.
    Figure(maud::Html),
}

impl Document {
    /// Adds those blocks that hold something, under a heading if any does.
    pub fn section(&mut self, heading: &str, blocks: impl IntoIterator<Item = Block>) {
        let mut blocks = blocks.into_iter().filter(|block| !block.is_empty()).peekable();
        if blocks.peek().is_some() {
            self.blocks.push(Block::Heading(heading.to_owned()));
            self.blocks.extend(blocks);
        }
    }
}

impl Block {
    /// Leaves out the names that have no value.
    pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
        Self::Facts(known.map(|(name, value)| (name.to_owned(), value)).collect())
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Lead(text) | Self::Heading(text) | Self::Paragraph(text) => text.is_empty(),
            Self::Facts(facts) => facts.is_empty(),
            Self::List(lines) | Self::Preformatted(lines) => lines.is_empty(),
            Self::Table(_, rows) => rows.is_empty(),
            Self::Figure(markup) => markup.clone().into_string().is_empty(),
        }
    }
}

/// In UTC, as kubelet and the runtimes log by default, and in a form that journalctl's `--since` takes.
pub fn moment(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "<script>x</script> [a](b) | ``` \x1b[2J\n# forged";

    fn hostile() -> Document {
        let text = || HOSTILE.to_owned();
        let blocks = vec![
            Block::Lead(text()),
            Block::Heading(text()),
            Block::Paragraph(text()),
            Block::Facts(vec![(text(), text())]),
            Block::List(vec![text()]),
            Block::Table(&["A"], vec![vec![text()]]),
            Block::Preformatted(vec![text()]),
        ];
        Document { title: text(), blocks }
    }

    #[test]
    fn no_form_lets_text_drive_the_terminal_or_start_a_line() {
        for shown in [hostile().terminal(), hostile().markdown(), hostile().html()] {
            assert!(!shown.contains('\x1b') && !shown.contains("\n# forged"), "{shown}");
        }
    }

    #[test]
    fn text_makes_no_element_in_a_page() {
        let page = hostile().html();
        assert!(!page.contains("<script") && page.contains("&lt;script&gt;"));
    }

    #[test]
    fn text_makes_no_markup_in_markdown_and_cannot_close_its_fence() {
        let markdown = hostile().markdown();
        let (prose, fenced) = markdown.split_once("\n````text\n").unwrap();
        assert_eq!(prose.matches(r"\<script\>x\</script\> \[a\](b) \| \`\`\`").count(), 8);
        assert!(fenced.ends_with("forged\n````\n"));
    }
}
