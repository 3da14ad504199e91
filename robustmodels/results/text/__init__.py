"""A fit in writing: the summary in each format, and the paragraph for a paper."""
