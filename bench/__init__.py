"""shardkeep beside Orbax, safetensors and the raw disk. Run `python -m bench --help`.

To add a row, write a function that measures it and list it in `rows.py`.
"""
