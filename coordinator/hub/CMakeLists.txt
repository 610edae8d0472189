tandem_library(tandem_hub SOURCES *.cpp LINKS tandem_common CURL::libcurl OpenSSL::Crypto)
