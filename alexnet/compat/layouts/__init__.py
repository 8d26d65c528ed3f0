"""The first release's readers. The project itself reads data through `data.sources`."""
