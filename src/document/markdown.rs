//! A document as GitHub's Markdown.

use super::{Block, Document};
use crate::text::printable;

impl Document {
    pub fn markdown(&self) -> String {
        let blocks = self.blocks.iter().filter_map(|block| {
            Some(match block {
                Block::Figure(_) => return None,
                Block::Heading(text) => format!("## {}\n", escape(text)),
                Block::Lead(text) | Block::Paragraph(text) => escape(text) + "\n",
                Block::Facts(facts) => {
                    facts.iter().map(|(name, value)| format!("- **{}:** {}\n", escape(name), escape(value))).collect()
                }
                Block::List(items) => items.iter().map(|item| format!("- {}\n", escape(item))).collect(),
                Block::Table(head, rows) => {
                    let body: String = rows.iter().map(|cells| row(cells)).collect();
                    format!("{}|{}\n{body}", row(head), "---|".repeat(head.len()))
                }
                Block::Preformatted(lines) => fenced(lines),
            })
        });
        std::iter::once(format!("# {}\n", escape(&self.title))).chain(blocks).collect::<Vec<_>>().join("\n")
    }
}

fn row(cells: &[impl AsRef<str>]) -> String {
    cells.iter().map(|cell| format!("| {} ", escape(cell.as_ref()))).collect::<String>() + "|\n"
}

/// The fence is longer than any run of backticks inside it.
fn fenced(lines: &[String]) -> String {
    let text: String = lines.iter().map(|line| printable(line) + "\n").collect();
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}text\n{text}{fence}\n")
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (at, c) in printable(text.trim()).char_indices() {
        if "\\`*_[]<>|&~#$".contains(c) || (at == 0 && "-+=".contains(c)) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}
