//! A function is short enough to read at once.

use syn::visit::{self, Visit};

use super::source::{all_files, assert_none};

const MOST_LINES: usize = 70;

/// The name of each function, and its number of lines from `fn` to the closing brace.
#[derive(Default)]
struct Lengths(Vec<(String, usize)>);

impl Lengths {
    fn measure(&mut self, signature: &syn::Signature, body: &syn::Block) {
        let (first, last) = (signature.fn_token.span.start().line, body.brace_token.span.close().end().line);
        assert!(first > 0, "the parser gave no line numbers");
        self.0.push((signature.ident.to_string(), last - first + 1));
    }
}

impl Visit<'_> for Lengths {
    fn visit_item_fn(&mut self, function: &syn::ItemFn) {
        self.measure(&function.sig, &function.block);
        visit::visit_item_fn(self, function);
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        self.measure(&method.sig, &method.block);
        visit::visit_impl_item_fn(self, method);
    }

    fn visit_trait_item_fn(&mut self, method: &syn::TraitItemFn) {
        if let Some(body) = &method.default {
            self.measure(&method.sig, body);
        }
        visit::visit_trait_item_fn(self, method);
    }
}

#[test]
fn no_function_is_over_70_lines() {
    let mut long = Vec::new();
    for (name, file) in all_files() {
        let mut lengths = Lengths::default();
        lengths.visit_file(&file);
        let over = lengths.0.into_iter().filter(|&(_, lines)| lines > MOST_LINES);
        long.extend(over.map(|(function, lines)| format!("{name}: {function} has {lines} lines")));
    }
    assert_none("these functions are too long", long);
}
