"""Our own format through its versions, Orbax's formats, and safetensors."""
