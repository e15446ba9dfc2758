//! Certificates, and the options of URLs that choose a server.
