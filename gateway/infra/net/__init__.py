"""HTTP and mail to other servers."""
