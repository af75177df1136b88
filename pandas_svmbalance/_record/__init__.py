"""What a matched frame remembers.

`describe` makes the `record`; `schema`, `migrations` and `storage` are its stored form; `recall`
finds a frame's match and checks that it still holds, reading it by its `layout`. May import
`_input` and all below it.
"""
