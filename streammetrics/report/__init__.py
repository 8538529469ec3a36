"""Reports, from counts to their formats.

    counts -> builders -> Summary -> outline           -> text, Markdown
                                  -> page (page/)      -> HTML
                                  -> tree (data.py)    -> JSON, CSV

The outline and the page are documents of typed blocks (`document`), and each is made only when a
format needs it. Comparisons, backtests and the live page use the same blocks and `writers`.
"""
