"""Text that tries to be markup, and real readers of the formats that it must not act in."""

from hypothesis import strategies as st
from markdown_it import MarkdownIt

from benchhound.report import words

_PIECES = [
    *["<script>window.ran=1</script>", "<img src=x onerror=window.ran=1>", "</td>", "</svg>", "<!--", "]]>", "&amp;"],
    *["**b**", "_i_", "`c`", "```", "~~s~~", "[a](b)", "![a](b)", "# ", "1. ", "- ", "---", "> ", "$x$", "{{ 1 }}"],
    *["=1+1", "{=1}", "+1", "-1", "@SUM(1)", "<r>", "</r>", "http://example.invalid", "www.example.invalid"],
    *"|\\\"',;{}=_*ax1 \n\r\t\0\x1b\ud800\ufffe\u2028é節",
]
HOSTILE = st.lists(st.sampled_from(_PIECES) | st.text(max_size=3), min_size=1, max_size=5).map("".join)


def one_line(text):
    """What is left once control codes are dropped and white space is folded."""
    return " ".join(words.plain(text).replace("\ufffe", "").replace("\uffff", "").split())


def markdown_blocks(document, allowed=()):
    """Each block's tag and text. Fails on any inline markup whose tag is not allowed."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(document)
    blocks = []
    for before, token in zip([None, *tokens], tokens, strict=False):
        assert token.type not in ("html_block", "code_block", "hr", "blockquote_open", "ordered_list_open"), token
        if token.type == "fence":
            blocks.append(("code", token.content))
        elif token.type == "inline":
            assert all(child.type == "text" or child.tag in allowed for child in token.children), token
            blocks.append((before.tag, one_line("".join(child.content for child in token.children))))
    return blocks
