//! Reads and parses the files under `src/`.

use std::collections::BTreeMap;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Item};

use crate::support::{repository, walk};

/// Parsed files, by their path under `src/`.
pub type Files = BTreeMap<String, syn::File>;

/// Every file, with its unit tests.
pub fn all_files() -> Files {
    let root = repository().join("src");
    let paths = walk(root.clone()).into_iter().filter(|path| path.extension() == Some("rs".as_ref()));
    paths
        .map(|path| {
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
            let syntax = syn::parse_file(&std::fs::read_to_string(&path).unwrap());
            (name, syntax.unwrap_or_else(|error| panic!("{}: {error}", path.display())))
        })
        .collect()
}

/// The files of the library, without anything that is marked `#[cfg(test)]`.
pub fn product_files() -> Files {
    let (mut unread, mut files) = (all_files(), Files::new());
    let mut declared = vec!["lib.rs".to_owned()];
    while let Some(name) = declared.pop() {
        let mut file = unread.remove(&name).unwrap_or_else(|| panic!("src/{name} is declared, but was not found"));
        RemoveTests.visit_file_mut(&mut file);
        let folder = if name == "lib.rs" { String::new() } else { name.replace(".rs", "/") };
        declared.extend(file.items.iter().filter_map(|item| match item {
            Item::Mod(module) if module.content.is_none() => Some(format!("{folder}{}.rs", module.ident)),
            _ => None,
        }));
        files.insert(name, file);
    }
    assert!(files.len() > 100, "only {} files were found", files.len());
    files
}

/// Parses made-up files, for the tests of the checks themselves.
pub fn example(files: &[(&str, &str)]) -> Files {
    let parse = |&(name, text): &(&str, &str)| {
        let mut file = syn::parse_file(text).unwrap();
        RemoveTests.visit_file_mut(&mut file);
        (name.to_owned(), file)
    };
    files.iter().map(parse).collect()
}

/// The code as text, without comments and literals. A space is kept only between two words.
pub fn bare_code(tokens: TokenStream) -> String {
    let mut text = String::new();
    for token in tokens {
        match token {
            TokenTree::Ident(word) => {
                let follows_word = text.ends_with(|last: char| last.is_alphanumeric() || last == '_');
                text += &format!("{}{word}", if follows_word { " " } else { "" });
            }
            TokenTree::Punct(mark) => text.push(mark.as_char()),
            TokenTree::Literal(_) => text.push('"'),
            TokenTree::Group(group) => {
                let (open, close) = match group.delimiter() {
                    Delimiter::Brace => ('{', '}'),
                    Delimiter::Bracket => ('[', ']'),
                    Delimiter::Parenthesis | Delimiter::None => ('(', ')'),
                };
                text += &format!("{open}{}{close}", bare_code(group.stream()));
            }
        }
    }
    text
}

#[track_caller]
pub fn assert_none(rule: &str, violations: impl IntoIterator<Item = String>) {
    let violations = Vec::from_iter(violations);
    assert!(violations.is_empty(), "{rule}:\n  {}\n", violations.join("\n  "));
}

struct RemoveTests;

impl VisitMut for RemoveTests {
    fn visit_file_mut(&mut self, file: &mut syn::File) {
        file.items.retain(is_product);
        visit_mut::visit_file_mut(self, file);
    }

    fn visit_item_mod_mut(&mut self, module: &mut syn::ItemMod) {
        if let Some((_, items)) = &mut module.content {
            items.retain(is_product);
        }
        visit_mut::visit_item_mod_mut(self, module);
    }

    fn visit_item_impl_mut(&mut self, block: &mut syn::ItemImpl) {
        block.items.retain(is_product);
        visit_mut::visit_item_impl_mut(self, block);
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        block.stmts.retain(is_product);
        visit_mut::visit_block_mut(self, block);
    }
}

fn is_product(node: &impl ToTokens) -> bool {
    let leading_attributes = |input: ParseStream| {
        let attributes = Attribute::parse_outer(input)?;
        input.parse::<TokenStream>()?;
        Ok(attributes)
    };
    let attributes = leading_attributes.parse2(node.to_token_stream()).unwrap();
    !attributes.iter().any(|attribute| bare_code(attribute.to_token_stream()) == "#[cfg(test)]")
}
