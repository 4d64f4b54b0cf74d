// A page's address is in the fragment, such as #/tables/shop/orders.

export const link = (...segments) => `#/${segments.map(encodeURIComponent).join("/")}`;

export const currentSegments = () => location.hash.split("/").slice(1).map(decodeURIComponent);
